"""`her view`: shows a task and its policy live in a browser, through viser."""
