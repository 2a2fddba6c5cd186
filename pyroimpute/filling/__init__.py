"""From files with holes to filled files, without holding more than a part in memory."""
