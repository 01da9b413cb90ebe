"""`hepascope view`: a local web page on which to look at a study's slides and teach it tissue."""
