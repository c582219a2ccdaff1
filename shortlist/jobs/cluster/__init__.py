"""Run a job on Ray Data. Ray schedules, restarts and checkpoints; the stages are the same."""

from shortlist.jobs.cluster.engine import RayEngine

__all__ = ["RayEngine"]
