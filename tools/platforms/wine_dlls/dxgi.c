/* A machine with no graphics adapter. Wine's own DXGI fails without a display, and the engine
 * then prints a complaint in every process. */

#include <windows.h>

static HRESULT WINAPI not_found(void) { return DXGI_ERROR_NOT_FOUND; }
static ULONG WINAPI still_alive(void) { return 1; }

/* IDXGIFactory7 has 32 methods. The second and third count references. */
static void *methods[32] = {[0] = not_found, [1 ... 2] = still_alive, [3 ... 31] = not_found};
static void **factory = methods;

__declspec(dllexport) HRESULT WINAPI CreateDXGIFactory2(UINT flags, REFIID type, void **result) {
    *result = &factory;
    return S_OK;
}
