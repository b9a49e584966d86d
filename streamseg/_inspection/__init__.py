"""Tools that look through a whole pipe: checks, layouts, pictures, profiles, replays and the object store."""
