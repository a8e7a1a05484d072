from ortkit._pyinstaller import installed

hiddenimports = installed("farmhash", "re2", "sentencepiece", "tokenizers")
