"""DICOM: image series, SEG and RTSTRUCT. No text from a file but the names of its structures leaves this package."""
