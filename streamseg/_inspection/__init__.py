"""Tools that look through a whole pipe: pictures, layouts, and the object store."""
