"""What to use in place of a name of the official package. Imported only to word a refusal."""

from collections.abc import Collection

# For each option, method or keyword there: the keywords that do its job, in a session and in a run.
_KEYWORDS = {
    "add_active_adapter": "adapters",
    "add_external_initializers": "external_initializers",
    "add_external_initializers_from_files_in_memory": "external_data",
    "add_free_dimension_override_by_denotation": "denoted_dims",
    "add_free_dimension_override_by_name": "dims",
    "add_initializer": "initializers",
    "add_provider": "providers",
    "add_provider_for_devices": "providers",
    "add_run_config_entry": "config",
    "add_session_config_entry": "config",
    "enable_cpu_mem_arena": "arena",
    "enable_mem_pattern": "memory_pattern",
    "enable_profiling": "profile",
    "execution_mode": "parallel",
    "get_run_config_entry": "config",
    "get_session_config_entry": "config",
    "graph_optimization_level": "optimize",
    "has_providers": "providers",
    "inter_op_num_threads": "inter_op_threads",
    "intra_op_num_threads": "threads",
    "log_severity_level": "log_level",
    "log_verbosity_level": "log_verbosity",
    "logid": "log_id tag",
    "optimized_model_filepath": "save_optimized",
    "profile_file_prefix": "profile",
    "register_custom_ops_library": "op_libraries",
    "sess_options": "options",
    "set_provider_selection_policy": "device_policy",
    "use_deterministic_compute": "deterministic",
}
_NONE = "It is the official package's, and ortkit has no such setting."
_ADVICE = {
    "disabled_optimizers": "Use config={'optimization.disable_specified_optimizers': 'A;B'}.",
    "enable_fallback": "Use providers=ortkit.Provider(name, optional=True).",
    "enable_mem_reuse": _NONE,
    "execution_order": _NONE,
    "only_execute_path_to_fetches": _NONE,
    "provider_options": "Use providers=ortkit.Provider(name, key=value).",
    "read_config_from_model": _NONE,
    "terminate": "Pass run() an ortkit.CancelToken as cancel=, or a timeout=.",
    "use_per_session_threads": "Sessions share threads after load_runtime(thread_pool=...).",
}
_NAMES = {
    "GraphOptimizationLevel": "ortkit.Session(optimize=...)",
    "ExecutionMode": "ortkit.Session(parallel=...)",
    "IOBinding": "session.bind()",
    "InferenceSession": "ortkit.Session",
    "ModelCompiler": "ortkit.compile_model",
    "OrtValue": "ortkit.Tensor",
    "get_available_providers": "ortkit.load_runtime().providers",
    "get_build_info": "ortkit.load_runtime().build_info",
    "get_device": "ortkit.load_runtime().devices",
    "get_ep_devices": "ortkit.load_runtime().devices",
    "get_version_string": "ortkit.load_runtime().version",
    "register_execution_provider_library": "ortkit.load_runtime().register_plugin",
    "set_default_logger_severity": "ortkit.load_runtime(log_level=...)",
    "set_global_thread_pool_sizes": "ortkit.load_runtime(thread_pool=...)",
    "set_seed": "ortkit.Session(seed=...)",
}


def option_hint(name: str, known: Collection[str]) -> str:
    """A sentence to append, if the name is an official option. Spelling alone would mislead."""
    if name.startswith("intra"):  # however it goes on, "inter_op_threads" is the nearest
        name = "intra_op_num_threads"
    for keyword in _KEYWORDS.get(name, "").split():
        if keyword in known:
            return f" Did you mean {keyword!r}?"
    return f" {_ADVICE[name]}" if name in _ADVICE else ""


def export_hint(name: str) -> str:
    """The same, for a name that the official package exports."""
    if name not in _NAMES:
        return ""
    return f" Use {_NAMES[name]}, or import ortkit.compat for the official package's interface."
