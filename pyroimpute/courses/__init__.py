"""For each kind of data: the recipe that suits it, and what each stage is trained on."""
