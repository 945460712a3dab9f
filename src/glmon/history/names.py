"""Lasting ids for metrics, operations and queues.

An agent's ids last only until it binds them again, and start over when it restarts.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from glmon.model.events import MAX_ID, Kind, Operation, Queue

#: The id of whatever is past a limit, or was never named.
OVERFLOW = 0
MAX_KERNEL_NAMES = 16_384
#: Kernels alone must not crowd out the few names of transfers and waits.
MAX_OPERATIONS = MAX_KERNEL_NAMES + 1024
#: Past this, the oldest queues lose their lanes. Their kernels stay in the totals.
MAX_QUEUES = 4096
MAX_METRICS = 16_384

UNNAMED_OPERATION = Operation(OVERFLOW, Kind.KERNEL, "(other kernels)")
UNNAMED_QUEUE = Queue(OVERFLOW, pid=0, program="(other queues)", number=0)


class Names:
    """The public mappings are replaced, never changed, so other threads may hold them."""

    def __init__(self) -> None:
        #: A metric's column in samples and rollups.
        self.metrics: Mapping[str, int] = {}
        self.operations: Mapping[int, Operation] = {OVERFLOW: UNNAMED_OPERATION}
        self.queues: Mapping[int, Queue] = {OVERFLOW: UNNAMED_QUEUE}
        self._operation_ids: dict[tuple[str, Kind, str], int] = {}
        self._apis_by_name: dict[tuple[Kind, str], str] = {}
        self._queue_ids: dict[tuple[str, int, str, int], int] = {}
        self._last_queue_id = OVERFLOW
        # Indexed by the agent's id. The extra entry catches those that are out of range.
        self._bound_operations = np.zeros(MAX_ID + 1, np.uint32)
        self._bound_queues = np.zeros(MAX_ID + 1, np.uint32)

    def add_metrics(self, metric_ids: Iterable[str]) -> tuple[str, ...]:
        """Gives a column to each id that has none, and returns those."""
        unknown = dict.fromkeys(name for name in metric_ids if name not in self.metrics)
        added = tuple(islice(unknown, MAX_METRICS - len(self.metrics)))
        if added:
            self.metrics = {name: column for column, name in enumerate((*self.metrics, *added))}
        return added

    def bind_operations(self, operations: Iterable[Operation]) -> tuple[Operation, ...]:
        """Returns those not seen before, with their lasting ids."""
        added = []
        for operation in operations:
            key = (operation.api, operation.kind, operation.name)
            limit = MAX_KERNEL_NAMES if operation.kind is Kind.KERNEL else MAX_OPERATIONS
            if key not in self._operation_ids and len(self._operation_ids) < limit:
                self._operation_ids[key] = len(self._operation_ids) + 1
                name = self._unique_name(operation)
                added.append(replace(operation, id=self._operation_ids[key], name=name))
            if 0 <= operation.id < MAX_ID:
                self._bound_operations[operation.id] = self._operation_ids.get(key, OVERFLOW)
        if added:
            self.operations = {**self.operations, **{item.id: item for item in added}}
        return tuple(added)

    def bind_queues(self, queues: Iterable[Queue]) -> tuple[Queue, ...]:
        """Returns those that are new or have changed, with their lasting ids."""
        changed = {}
        for queue in queues:
            key = (queue.api, queue.pid, queue.program, queue.number)
            if key not in self._queue_ids:
                self._last_queue_id += 1
                self._queue_ids[key] = self._last_queue_id
            lasting = replace(queue, id=self._queue_ids[key])
            if 0 <= queue.id < MAX_ID:
                self._bound_queues[queue.id] = lasting.id
            if self.queues.get(lasting.id) != lasting:
                changed[lasting.id] = lasting
        if changed:
            kept = {**self.queues, **changed}
            for key in list(islice(self._queue_ids, max(len(self._queue_ids) - MAX_QUEUES, 0))):
                del kept[self._queue_ids.pop(key)]
            self.queues = kept
        return tuple(changed.values())

    def lasting_operations(self, agent_ids: NDArray[np.integer]) -> NDArray[np.uint32]:
        return self._bound_operations.take(agent_ids, mode="clip")

    def lasting_queues(self, agent_ids: NDArray[np.integer]) -> NDArray[np.uint32]:
        return self._bound_queues.take(agent_ids, mode="clip")

    def _unique_name(self, operation: Operation) -> str:
        """Reports and diffs go by name, so a second API's "saxpy" becomes "saxpy (cuda)"."""
        first_api = self._apis_by_name.setdefault((operation.kind, operation.name), operation.api)
        is_second = first_api != operation.api and operation.kind is not Kind.UNEXPLAINED
        return f"{operation.name} ({operation.api})" if is_second else operation.name
