from ortkit import _pyinstaller

hiddenimports = _pyinstaller.modules()
binaries = _pyinstaller.libraries()
datas = _pyinstaller.notices()
