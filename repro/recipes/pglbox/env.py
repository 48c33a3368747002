"""The variables that tune Paddle for PGLBox, and the status lines that report them."""

from __future__ import annotations

from repro.api import Script
from repro.recipes.kit.nodes import is_allocated
from repro.recipes.pglbox.config import Settings

_FIXED = {
    # The parameter server works with neither the new IR nor the new communication library.
    "FLAGS_enable_pir_api": 0,
    "FLAGS_dynamic_static_unified_comm": False,
    "FLAGS_control_flow_use_new_executor": False,
    "FLAGS_new_executor_use_local_scope": 0,
    "FLAGS_check_nan_inf": False,
    # Communication. NCCL's default launch mode can block with one thread for each card.
    "NCCL_DEBUG": "INFO",
    "NCCL_LAUNCH_MODE": "GROUP",
    "PADDLE_TRAINERS": 1,
    "FLAGS_LAUNCH_BARRIER": 0,
    "FLAGS_enable_tracker_all2all": False,
    "FLAGS_enable_auto_rdma_trans": True,
    "FLAGS_enable_all2all_use_fp16": False,
    # Memory.
    "MALLOC_CONF": "background_thread:true,metadata_thp:auto,dirty_decay_ms:30000,muzzy_decay_ms:30000",
    "FLAGS_eager_delete_tensor_gb": "0.0",
    "FLAGS_memory_fraction_of_eager_deletion": 1,
    "FLAGS_free_when_no_cache_hit": True,
    "FLAGS_use_stream_safe_cuda_allocator": True,
    # The graph engine.
    "FLAGS_graph_neighbor_size_percent": "1.0",
    "FLAGS_graph_load_in_parallel": True,
    "FLAGS_enable_neighbor_list_use_uva": False,
    "FLAGS_gpugraph_enable_hbm_table_collision_stat": False,
    "FLAGS_gpugraph_hbm_table_load_factor": "0.75",
    "FLAGS_gpugraph_enable_segment_merge_grads": True,
    "FLAGS_gpugraph_merge_grads_segment_size": 128,
    "FLAGS_gpugraph_dedup_pull_push_mode": 1,
    "FLAGS_gpugraph_load_node_list_into_hbm": False,
    "FLAGS_gpugraph_storage_mode": 3,
    "FLAGS_gpugraph_debug_gpu_memory": False,
    "FLAGS_gpugraph_enable_gpu_direct_access": False,
}


def join_allocation(script: Script) -> None:
    environ = script.environ
    if is_allocated(environ) and "MPI_NODE_NUM" not in environ:
        from repro.compat.allocation import allocation_of

        if (allocation := allocation_of(environ)) and allocation.nodes > 1:
            script.export({name: value for name, value in allocation.paddle_variables().items() if name not in environ})


def export_settings(script: Script, settings: Settings, nodes: int, split_mode: str, pserver_port: int) -> None:
    if settings.sharding:
        script.export(FLAGS_enable_adjust_op_order=2)
    if settings.large_model:
        script.announce(f"pretrained_model is [{settings.pretrained_model}], using LLM_MODELING")
        script.export(LLM_MODELING=True)
    script.export(_FIXED, FLAGS_graph_edges_split_mode=split_mode, FLAGS_enable_graph_multi_node_sampling=nodes > 1)
    if nodes > 1:
        _several_nodes(script, settings)
    else:
        _single_node(script, pserver_port)

    script.export(
        FLAGS_selected_gpus=settings.gpus,
        FLAGS_gpugraph_slot_feasign_max_num=settings.max_seq_len or 200,
        FLAGS_enable_exit_when_partial_worker=settings.sage_mode,
        FLAGS_graph_metapath_split_opt=settings.metapath_split_opt,
        FLAGS_graph_get_neighbor_id=not settings.full_graph,
    )
    for name in ("FLAGS_enable_exit_when_partial_worker", "FLAGS_graph_metapath_split_opt"):
        script.announce(f"{name} is {script.env(name)}")
    script.announce("will run full graph" if settings.full_graph else "will sub part graph")
    script.announce(f"data_path:{settings.local_path}")
    if settings.on_raid:
        script.export(FLAGS_rocksdb_path="/raid0/database")
        script.announce(f"set export FLAGS_rocksdb_path={script.env('FLAGS_rocksdb_path')}")


def _several_nodes(script: Script, settings: Settings) -> None:
    names = ("PADDLE_TRAINER_ID", "PADDLE_TRAINER_ENDPOINTS", "PADDLE_CURRENT_ENDPOINT")
    script.announce(", ".join(f"{name}: {script.env(name)}" for name in names))
    if missing := [name for name in names if not script.env(name)]:
        script.warn(f"MPI_NODE_NUM asks for several nodes, but they cannot meet without {', '.join(missing)}")
    script.export(PADDLE_WITH_GLOO=2, PADDLE_GLOO_RENDEZVOUS=3, FLAGS_graph_edges_split_only_by_src_id=True)
    split_mode = script.env("FLAGS_graph_edges_split_mode")
    if split_mode == "fennel":
        script.export(FLAGS_enable_sparse_inner_gather=False, FLAGS_query_dest_rank_by_multi_node=True)
    script.announce(f"run gpugraph in {split_mode} mode")
    script.export(FLAGS_graph_embedding_split_infer_mode=not settings.sage_mode_on_nodes)
    script.announce(f"run gpugraph in {'sage' if settings.sage_mode_on_nodes else 'deepwalk'} mode")


def _single_node(script: Script, pserver_port: int) -> None:
    script.export(
        PADDLE_TRAINERS_NUM=script.env("PADDLE_TRAINERS"),
        POD_IP="127.0.0.1",
        PADDLE_PSERVERS_IP_PORT_LIST=f"127.0.0.1:{pserver_port}",
        PADDLE_TRAINER_ENDPOINTS=script.env("PADDLE_TRAINER_ENDPOINTS").partition(",")[0],
        PADDLE_TRAINER_ID=0,
        TRAINING_ROLE="TRAINER",
        PADDLE_PORT=8800,
    )
