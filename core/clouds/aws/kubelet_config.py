"""The fields of a KubeletConfiguration that Headrace only passes on, which AL2023 alone can take."""

from typing import Annotated

from msgspec import Meta, field

from headrace.core.api.meta import ApiStruct, Json

Duration = Annotated[str, Meta(pattern=r"^(0|([0-9]+(\.[0-9]+)?(ns|us|ms|s|m|h))+)$")]


class PassedOn(ApiStruct, frozen=True, kw_only=True):
    address: str | None = None
    allowed_unsafe_sysctls: tuple[str, ...] | None = None
    authentication: Json | None = None
    authorization: Json | None = None
    cgroup_driver: str | None = None
    cgroup_root: str | None = None
    cgroups_per_qos: bool | None = field(default=None, name="cgroupsPerQOS")
    cluster_domain: str | None = None
    config_map_and_secret_change_detection_strategy: str | None = None
    container_log_max_files: int | None = None
    container_log_max_size: str | None = None
    container_log_max_workers: int | None = None
    container_log_monitor_interval: Duration | None = None
    container_runtime_endpoint: str | None = None
    content_type: str | None = None
    cpu_cfs_quota_period: Duration | None = field(default=None, name="cpuCFSQuotaPeriod")
    cpu_manager_policy: str | None = None
    cpu_manager_policy_options: dict[str, str] | None = None
    cpu_manager_reconcile_period: Duration | None = None
    crash_loop_back_off: Json | None = None
    default_pod_sysctls: dict[str, str] | None = None
    enable_contention_profiling: bool | None = None
    enable_controller_attach_detach: bool | None = None
    enable_debug_flags_handler: bool | None = None
    enable_debugging_handlers: bool | None = None
    enable_profiling_handler: bool | None = None
    enable_server: bool | None = None
    enable_system_log_handler: bool | None = None
    enable_system_log_query: bool | None = None
    enforce_node_allocatable: tuple[str, ...] | None = None
    event_burst: int | None = None
    event_record_qps: int | None = field(default=None, name="eventRecordQPS")
    eviction_minimum_reclaim: dict[str, str] | None = None
    eviction_pressure_transition_period: Duration | None = None
    fail_cgroup_v1: bool | None = None
    fail_swap_on: bool | None = None
    feature_gates: dict[str, bool] | None = None
    file_check_frequency: Duration | None = None
    hairpin_mode: str | None = None
    healthz_bind_address: str | None = None
    healthz_port: int | None = None
    http_check_frequency: Duration | None = None
    image_maximum_gc_age: Duration | None = field(default=None, name="imageMaximumGCAge")
    image_minimum_gc_age: Duration | None = field(default=None, name="imageMinimumGCAge")
    image_pull_credentials_verification_policy: str | None = None
    image_service_endpoint: str | None = None
    iptables_drop_bit: int | None = None
    iptables_masquerade_bit: int | None = None
    kernel_memcg_notification: bool | None = None
    kube_api_burst: int | None = field(default=None, name="kubeAPIBurst")
    kube_api_qps: int | None = field(default=None, name="kubeAPIQPS")
    kubelet_cgroups: str | None = None
    kube_reserved_cgroup: str | None = None
    local_storage_capacity_isolation: bool | None = None
    logging: Json | None = None
    make_ip_tables_util_chains: bool | None = field(default=None, name="makeIPTablesUtilChains")
    max_open_files: int | None = None
    max_parallel_image_pulls: int | None = None
    memory_manager_policy: str | None = None
    memory_reservation_policy: str | None = None
    memory_swap: Json | None = None
    memory_throttling_factor: float | None = None
    merge_default_eviction_settings: bool | None = None
    node_lease_duration_seconds: int | None = None
    node_status_max_images: int | None = None
    node_status_report_frequency: Duration | None = None
    node_status_update_frequency: Duration | None = None
    oom_score_adj: int | None = None
    pod_cidr: str | None = field(default=None, name="podCIDR")
    pod_logs_dir: str | None = None
    pod_pids_limit: int | None = None
    port: int | None = None
    preloaded_images_verification_allowlist: tuple[str, ...] | None = None
    protect_kernel_defaults: bool | None = None
    provider_id: str | None = field(default=None, name="providerID")
    qos_reserved: dict[str, str] | None = None
    read_only_port: int | None = None
    register_node: bool | None = None
    registry_burst: int | None = None
    registry_pull_qps: int | None = field(default=None, name="registryPullQPS")
    reserved_memory: tuple[Json, ...] | None = None
    reserved_system_cpus: str | None = field(default=None, name="reservedSystemCPUs")
    resolv_conf: str | None = None
    rotate_certificates: bool | None = None
    run_once: bool | None = None
    runtime_request_timeout: Duration | None = None
    seccomp_default: bool | None = None
    serialize_image_pulls: bool | None = None
    server_tls_bootstrap: bool | None = field(default=None, name="serverTLSBootstrap")
    show_hidden_metrics_for_version: str | None = None
    shutdown_grace_period: Duration | None = None
    shutdown_grace_period_by_pod_priority: tuple[Json, ...] | None = None
    shutdown_grace_period_critical_pods: Duration | None = None
    single_process_oom_kill: bool | None = field(default=None, name="singleProcessOOMKill")
    static_pod_path: str | None = None
    static_pod_url: str | None = field(default=None, name="staticPodURL")
    static_pod_url_header: dict[str, tuple[str, ...]] | None = field(default=None, name="staticPodURLHeader")
    streaming_connection_idle_timeout: Duration | None = None
    sync_frequency: Duration | None = None
    system_cgroups: str | None = None
    system_reserved_cgroup: str | None = None
    tls_cert_file: str | None = None
    tls_cipher_suites: tuple[str, ...] | None = None
    tls_curve_preferences: tuple[int, ...] | None = None
    tls_min_version: str | None = None
    tls_private_key_file: str | None = None
    topology_manager_policy: str | None = None
    topology_manager_policy_options: dict[str, str] | None = None
    topology_manager_scope: str | None = None
    tracing: Json | None = None
    user_namespaces: Json | None = None
    volume_plugin_dir: str | None = None
    volume_stats_agg_period: Duration | None = None
