"""Pictures: colours, text, panels and sheets. It knows no kind of field; each draws itself on a `Canvas`."""
