"""What looks through a whole data set: checks, the layouts that commands recognise, and the object store."""
