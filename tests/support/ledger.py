"""The functions of `OrtApi` that the object layer never calls, and why."""

# Each maps to the function that the object layer calls instead.
SUPERSEDED = {
    "CreateEnv": "CreateEnvWithCustomLogger",
    "CreateEnvWithGlobalThreadPools": "CreateEnvWithCustomLoggerAndGlobalThreadPools",
    "CreateArenaCfg": "CreateArenaCfgV2",
    "FillStringTensor": "GetResizedStringTensorElementBuffer",
    "GetTypeInfo": "GetTensorElementTypeAndShapeDataReference",
    "GetTensorData": "GetTensorMutableData",
    "CreateSparseTensorWithValuesAsOrtValue": "CreateSparseTensorAsOrtValue",
    "UseCooIndices": "FillSparseTensorCoo",
    "UseCsrIndices": "FillSparseTensorCsr",
    "UseBlockSparseIndices": "FillSparseTensorBlockSparse",
    "CreateLoraAdapter": "CreateLoraAdapterFromArray",
    "SessionOptionsAppendExecutionProvider_CUDA": "SessionOptionsAppendExecutionProvider_CUDA_V2",
    "SessionOptionsAppendExecutionProvider_TensorRT": (
        "SessionOptionsAppendExecutionProvider_TensorRT_V2"
    ),
    "SessionOptionsAppendExecutionProvider_OpenVINO": (
        "SessionOptionsAppendExecutionProvider_OpenVINO_V2"
    ),
    "SessionOptionsAppendExecutionProvider_MIGraphX": "SessionOptionsAppendExecutionProvider",
    "SessionOptionsAppendExecutionProvider_VitisAI": "SessionOptionsAppendExecutionProvider",
}

# With SUPERSEDED, the only excuses for a function of API 1 to 10. Each is named in full.
NO_JOB = {
    "Releasing it crashes: the Env lives for ever, and a cast type is borrowed.": """
        ReleaseEnv ReleaseMapTypeInfo ReleaseSequenceTypeInfo""",
    "Options are frozen Python values, built anew for the engine on each use.": """
        CloneSessionOptions RunOptionsGetRunLogVerbosityLevel RunOptionsGetRunLogSeverityLevel
        RunOptionsGetRunTag RunOptionsUnsetTerminate GetTensorRTProviderOptionsAsString""",
    "A MemoryInfo is a Python value, and compares with ==.": "CompareMemoryInfo",
}

# Functions of API 11 and later. Names may be patterns.
RAW_ONLY = {
    "Options are frozen Python values, so nothing reads them back from the engine.": """
        HasSessionConfigEntry GetSessionConfigEntry GetRunConfigEntry GetSessionOptionsConfigEntries
        Get*ProviderOptionsAsString Get*ProviderOptionsByName KernelInfo_GetConfigEntries""",
    "It takes callbacks or pointers that only C code can supply safely.": """
        CreateEnvWithOptions SetPerSessionThreadPoolCallbacks Update*ProviderOptionsWithValue
        CreateTensorWithDataAndDeleterAsOrtValue SessionOptionsSetEpSelectionPolicyDelegate""",
    "It blocks when its queue is full, and crashes at exit; run_async uses threads.": "RunAsync",
    "One log sink serves every session.": "SetUserLoggingFunction",
    "The size follows from the type and the shape.": "GetTensorSizeInBytes",
    "Pinning would fight the affinity mask.": "SetGlobalIntraOpThreadAffinity",
    "Ordinary builds return NULL.": "GetTrainingApi",
    "A session's profile covers its runs.": "RunOptions*Profiling",
    "A provider in Python is shown nodes by name, with their types and weights, and no more.": """
        Graph_GetGraphView Graph_Get*Initializers Graph_Get*Inputs Graph_Get*Outputs Graph_GetModel*
        Graph_GetName Node_GetAttributeByName Node_GetGraph Node_GetId Node_Get*Subgraphs
        ValueInfo_GetValue* ValueInfo_IsFromOuterScope ValueInfo_Is*Graph*
        *ExternalInitializerInfo*""",
    "A Python kernel computes with numpy, not with the engine's operators.": """
        CreateOp InvokeOp ReleaseOp""",
    "A Python kernel runs on the host under the GIL, in numpy's memory.": """
        KernelContext_GetAllocator KernelInfoGetAllocator KernelContext_GetScratchBuffer
        KernelContext_GetResource""",
    "A kernel's facts are copied once, as it is made.": "CopyKernelInfo ReleaseKernelInfo",
    "A kernel knows its own declaration, and gets its inputs by position, as arrays.": """
        KernelInfo_GetOperator* KernelInfo_GetInputName KernelInfo_GetInputTypeInfo""",
    "A constructor logs through Python, and the engine filters a run's records itself.": """
        KernelInfo_GetLogger Logger_GetLoggingSeverityLevel""",
    "It looks for a symbol linked into the program; op_libraries takes a path.": """
        RegisterCustomOpsUsingFunction""",
    "Pairs are only ever read, and whole, into a dictionary.": """
        CreateKeyValuePairs AddKeyValuePair GetKeyValue RemoveKeyValuePair""",
    "A plug-in and its allocator stay for good: sessions and tensors crash without them.": """
        UnregisterExecutionProviderLibrary CreateSharedAllocator ReleaseSharedAllocator""",
    "Memory is known by its name and index, or by a plug-in's own OrtMemoryInfo.": """
        MemoryInfoGetDeviceType MemoryInfoGetDeviceMemType
        MemoryInfoGetVendorId""",
    "The engine moves inputs and outputs itself; session.placement says what ran where.": """
        SessionGetMemoryInfoFor* SessionGetEpDeviceFor*""",
    "Runs and copies wait for their end, so there is no stream to share.": "*SyncStream*",
    "runtime.devices lists the hardware that some provider can use.": """
        GetNumHardwareDevices GetHardwareDevices""",
    "Not wrapped: why a provider or a compiled model does not suit a device.": """
        *DeviceEpIncompatibilityDetails* GetCompatibilityInfoFromModel*
        GetModelCompatibilityForEpDevices""",
    "Not wrapped: a provider's vendor, its default options, and changing them after the load.": """
        EpDevice_EpVendor EpDevice_EpOptions SetEpDynamicOptions""",
    "Not wrapped: a GPU arena that sessions share, and memory from a graphics API.": """
        CreateAndRegisterAllocatorV2 GetInteropApi""",
}
