"""The speed jobs, by group. A group is a function from the scale of the inputs to its jobs."""

from benchmarks.jobs import calls, commands, features, fitting, serving, validation

GROUPS = {
    "fit": fitting.iterate_main_jobs,
    "calls": calls.iterate_jobs,
    "commands": commands.iterate_command_jobs,
    "memory": commands.iterate_memory_jobs,
    "formats": commands.iterate_format_jobs,
    "shapes": fitting.iterate_shape_jobs,
    "validation": validation.iterate_jobs,
    "features": features.iterate_jobs,
    "large": commands.iterate_large_jobs,
    "cluster": commands.iterate_cluster_jobs,
    "serving": serving.iterate_jobs,
}
