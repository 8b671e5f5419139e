"""The package that each format needs, by suffix."""

PACKAGES = {
    ".nii": "nibabel",
    ".nii.gz": "nibabel",
    ".nrrd": "nrrd",
    ".tif": "tifffile",
    ".ome.tif": "tifffile",
    ".mrc": "mrcfile",
    ".npy": "numpy",
}
