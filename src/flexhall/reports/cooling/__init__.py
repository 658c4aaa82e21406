"""Terminal summaries, HTML reports and figures of a cooling campaign."""
