"""The napari plug-in: widgets and layers. What they show and do is in `view.interactive`.

napari imports `launch` to ask about any folder, so this file imports nothing.
"""
