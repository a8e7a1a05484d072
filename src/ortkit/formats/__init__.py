"""The layouts of files and structs, read and written without their own libraries."""
