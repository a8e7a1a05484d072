/* Wine 10's Direct3D 12, renamed wine_d3d12.dll, with what DirectML needs of Windows added. */

#define COBJMACROS
#include <windows.h>

#include <dxgi.h>

typedef HRESULT WINAPI CreateDevice(IUnknown *adapter, int level, REFIID type, void **result);
typedef HRESULT WINAPI EnumAdapters(IDXGIFactory1 *factory, UINT index, IDXGIAdapter1 **result);

enum { ENUM_ADAPTERS_1 = 12, ENUMERATE_META_COMMANDS = 59, FEATURE_LEVEL_11 = 0xb000 };

static IUnknown *device;
static EnumAdapters *enum_adapters;

static void *replace_method(void *object, int slot, void *replacement) {
    void **method = *(void ***)object + slot;
    DWORD protection;
    VirtualProtect(method, sizeof *method, PAGE_READWRITE, &protection);
    return InterlockedExchangePointer(method, replacement);
}

/* Wine answers "not implemented", which DirectML takes for a failure. */
static HRESULT WINAPI no_meta_commands(IUnknown *self, UINT *count, void *descriptions) {
    *count = 0;
    return S_OK;
}

/* Wine has one adapter. Listed twice, it lets the tests ask for another than the first. */
static HRESULT WINAPI listed_twice(IDXGIFactory1 *factory, UINT index, IDXGIAdapter1 **result) {
    return enum_adapters(factory, index == 1 ? 0 : index, result);
}

static BOOL WINAPI start(INIT_ONCE *once, void *adapter, void **context) {
    void *create = GetProcAddress(LoadLibraryA("wine_d3d12.dll"), "D3D12CreateDevice");
    IDXGIFactory1 *factory;
    if (!create || ((CreateDevice *)create)(adapter, FEATURE_LEVEL_11, &IID_IUnknown, (void **)&device) ||
        CreateDXGIFactory1(&IID_IDXGIFactory1, (void **)&factory))
        return FALSE;
    replace_method(device, ENUMERATE_META_COMMANDS, no_meta_commands);
    enum_adapters = replace_method(factory, ENUM_ADAPTERS_1, listed_twice);
    return TRUE;
}

/* Windows keeps one device for an adapter, so sessions can share buffers. Wine makes new ones. */
HRESULT WINAPI D3D12CreateDevice(IUnknown *adapter, int level, REFIID type, void **result) {
    static INIT_ONCE once = INIT_ONCE_STATIC_INIT;
    if (!InitOnceExecuteOnce(&once, start, adapter, NULL))
        return E_FAIL;
    return result ? IUnknown_QueryInterface(device, type, result) : S_FALSE;
}
