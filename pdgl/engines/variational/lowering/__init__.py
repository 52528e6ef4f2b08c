"""From a model to a program of draws and costs."""
