"""Reading a whole data set, to say what is wrong with it and what is in it."""
