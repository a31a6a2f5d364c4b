"""What a viewer needs of a store, with no Qt and no napari. `view.plugin` puts it in a window."""
