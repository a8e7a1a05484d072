"""The functions of `OrtApi` that the object layer never calls, and why. Names may be patterns."""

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
}

RAW_ONLY = {
    "Releasing it crashes: the Env lives for ever, and a cast type is borrowed.": """
        ReleaseEnv ReleaseMapTypeInfo ReleaseSequenceTypeInfo""",
    "Options are frozen Python values, built anew for the engine on each use.": """
        CloneSessionOptions RunOptionsGet* RunOptionsUnsetTerminate HasSessionConfigEntry
        GetSessionConfigEntry GetRunConfigEntry GetSessionOptionsConfigEntries CompareMemoryInfo""",
    "It takes callbacks or memory that only C code can supply safely.": """
        *Custom*Thread* RegisterAllocator AllocatorAlloc AllocatorFree CreateEnvWithOptions
        SetPerSessionThreadPoolCallbacks CreateTensorWithDataAndDeleterAsOrtValue""",
    "It blocks when its queue is full, and crashes at exit; run_async uses threads.": "RunAsync",
    "One log sink serves every session.": "SetUserLoggingFunction",
    "The size follows from the type and the shape.": "GetTensorSizeInBytes",
    "Pinning would fight the affinity mask.": "SetGlobalIntraOpThreadAffinity",
    "Ordinary builds return NULL.": "GetTrainingApi",
    "A session's profile covers its runs.": "RunOptions*Profiling",
    "For the authors of execution providers, who get a graph from the engine.": """
        Graph_* Node_* ValueInfo_* OpAttr_* GetValueInfo* *ExternalInitializerInfo* GetEpApi""",
    "For custom operators.": """
        CreateStatus *CustomOp* Kernel* *KernelInfo ShapeInferContext_* ReadOpAttr CreateOp InvokeOp
        ReleaseOp Logger_*""",
    "For providers, devices and bindings.": """
        *Provider* *Ep* *Device* *Binding BindInput *Bound* *SyncStream* *SharedAllocator
        *KeyValue* CopyTensors *CompatibilityInfo* SessionGetMemoryInfoFor* CreateMemoryInfo_V2
        MemoryInfoGetVendorId GetInteropApi CreateAndRegisterAllocatorV2""",
}
