from ortkit._pyinstaller import installed

hiddenimports = installed(
    "huggingface_hub",
    "onnx",
    "PIL.Image",
    "PIL.ImageOps",
    "safetensors.numpy",
    "soundfile",
    "tokenizers",
)
