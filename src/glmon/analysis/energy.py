"""One device's power by row: as its sensor tells them apart, or else as its counters suggest."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from glmon.analysis.costs import Estimate
from glmon.analysis.counted import Counted
from glmon.analysis.hardware import Hardware
from glmon.analysis.metering import Metering
from glmon.analysis.power_model import CACHE_BYTES_A_CYCLE, NEEDED, Board, modelled_power
from glmon.analysis.readings import Floats
from glmon.analysis.sensed import SensedQuantity
from glmon.analysis.solver import Fit

#: The sensor's own figure needs no model if its uncertainty is within this share of it.
_SURE = 0.1
#: A modelled figure is given if its uncertainty is within this share of it.
_USEFUL_MODELLED = 0.45
#: And only if its counters are known to within this share of their full scale.
_COUNTED = 0.1


class Draw(NamedTuple):
    watts: Estimate | None
    modelled: bool = False
    why_none: str = ""


class Energy:
    def __init__(self, sensed: SensedQuantity, counted: Counted, hardware: Hardware) -> None:
        self._sensed = sensed
        self._model: Fit | None = None
        activity = counted.levels()
        self._needed = [activity[name] for name in NEEDED if name in activity]
        if (metering := sensed.metering) and len(self._needed) == len(NEEDED):
            highest = float(metering.readings.values.max())
            if highest > 0:
                board = _board(hardware, max(hardware.power.maximum or 0, highest))
                model = modelled_power(activity, metering.as_one_fit(), board)
                self._model = _joined(model, metering, board.limit_w)

    @property
    def is_modelled(self) -> bool:
        return self._model is not None

    def draw(self, times_ns: Floats) -> Draw:
        """The mean over so much of each row's time."""
        watts, why_none = self._sensed.figure(times_ns)
        if self._model is None or not times_ns.any():
            return Draw(watts, False, why_none)
        modelled = self._model.mean_over(times_ns)
        # Its value is the model's either way, so that rows add up. Where the sensor is sure, the
        # model has kept to it.
        sensed = watts and Estimate(modelled.value, watts.uncertainty)
        if watts and _is_sure(watts):
            return Draw(sensed)
        is_counted = all(fit.mean_over(times_ns).uncertainty <= _COUNTED for fit in self._needed)
        if is_counted and modelled.uncertainty <= _USEFUL_MODELLED * modelled.value:
            return Draw(modelled, True)
        return Draw(sensed, False, why_none)

    def rough_draw(self, times_ns: Floats) -> Estimate:
        """However little is known of it. Only where there is a sensor."""
        fit = self._model or self._sensed.metering
        assert fit is not None
        return fit.mean_over(times_ns)


def _board(hardware: Hardware, limit_w: float) -> Board:
    units, hertz, peak = (
        hardware.device.compute_units,
        hardware.top_hertz,
        hardware.bandwidth.maximum,
    )
    known = units and hertz and peak and peak / (CACHE_BYTES_A_CYCLE * units * hertz)
    return Board(hardware.device.name, limit_w, known or 1)


def _is_sure(watts: Estimate) -> bool:
    return watts.uncertainty <= _SURE * watts.value


def _joined(model: Fit, metering: Metering, limit_w: float) -> Fit:
    """The sensor's levels where it is sure of them, and the model's elsewhere, with its total."""
    times_ns = metering.times_ns
    sensed = [metering.mean_over(row) for row in np.eye(len(times_ns))]
    sure = np.array([_is_sure(watts) for watts in sensed])
    levels = np.where(sure, metering.levels, model.levels)
    variances = np.where(
        sure, [watts.uncertainty**2 for watts in sensed], model.covariance.diagonal()
    )
    # What is left over goes to those whose energy is least certain.
    slack = np.abs(variances) * times_ns
    for _ in times_ns:
        levels = np.clip(levels, 0, limit_w)
        left_over = (metering.levels - levels) @ times_ns
        free = slack * (levels < limit_w if left_over > 0 else levels > 0)
        if abs(left_over) < 1 or not free @ times_ns:
            break
        levels += left_over * free / (free @ times_ns)
    levels = np.clip(levels, 0, limit_w)
    if total := levels @ times_ns:
        levels *= metering.levels @ times_ns / total
    return Fit(levels, model.covariance)
