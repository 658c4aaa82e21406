"""Terminal summaries, figures and HTML reports, built from result objects."""
