# Rscript mice.R HOLED.csv DRAWS.csv DRAWS [METHOD]; prints the seconds to fit and draw.
suppressMessages(library(mice))
words <- commandArgs(trailingOnly = TRUE)
holed <- read.csv(words[1], na.strings = "", stringsAsFactors = TRUE)
method <- if (length(words) > 3) words[4] else NULL
seconds <- system.time(suppressWarnings(
  fitted <- mice(holed, m = as.integer(words[3]), method = method, seed = 0, printFlag = FALSE,
                 remove.collinear = FALSE, nnet.MaxNWts = 100000)
))[["elapsed"]]
write.csv(complete(fitted, "long"), words[2], row.names = FALSE, na = "")
cat(sprintf('{"seconds": %f}\n', seconds))
