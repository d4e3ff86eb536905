"""Writes the .vtu fixtures with VTK: a 2 x 1 x 1 bar whose halves have the labels 1 and 2."""

from pathlib import Path

import vtk

SETTINGS = {
    "default": [],
    "raw": ["EncodeAppendedDataOff", "SetHeaderTypeToUInt64", "SetCompressorTypeToLZMA"],
    "uncompressed": ["SetCompressorTypeToNone", "SetByteOrderToBigEndian"],
    "inline": ["SetDataModeToBinary"],
    "ascii": ["SetDataModeToAscii"],
    "two-pieces": [],
}

image = vtk.vtkImageData(dimensions=(3, 2, 2))
labels = vtk.vtkIntArray(name="material")
for label in (1, 2):
    labels.InsertNextValue(label)
image.GetCellData().AddArray(labels)
grid = vtk.vtkAppendFilter()
grid.AddInputData(image)
grid.Update()
pieces = vtk.vtkExtractUnstructuredGridPiece()
pieces.SetInputData(grid.GetOutput())
for name, methods in SETTINGS.items():
    writer = vtk.vtkXMLUnstructuredGridWriter()
    writer.SetFileName(str(Path(__file__).with_name(f"{name}.vtu")))
    writer.SetInputConnection(pieces.GetOutputPort())
    writer.SetNumberOfPieces(2 if name == "two-pieces" else 1)
    for method in methods:
        getattr(writer, method)()
    writer.Write()
