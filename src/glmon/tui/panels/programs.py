"""Which traced programs get charts of their own CPU and memory."""

from __future__ import annotations

from collections.abc import Mapping

from glmon.model.events import NEVER_NS
from glmon.model.metrics import Metric
from glmon.model.program_metrics import FIGURES, PROGRAM_METRIC, Owner, owner_of
from glmon.tui.panels.scene import Scene
from glmon.tui.panels.sections import Rank, Section, Track

PROGRAMS = "programs"
_RANKS = {"device_memory": Rank.SECOND, "cpu": Rank.THIRD, "memory": Rank.THIRD}
_MOST_CHARTED = 2

Figures = dict[str, Metric]


def program_sections(scene: Scene) -> list[Section]:
    """Of programs that ran in view: the one that the table shows, then by their device memory."""
    # Not as at the cursor, or charts would come and go as it moves.
    screen, catalogue = scene.screen, scene.state_at_edge.catalogue
    owners = screen.memo.get("programs", (catalogue,), lambda: _by_owner(catalogue))
    if not (owners and screen.arrangement.allows(PROGRAMS)):
        return []
    lives, only, picks = (
        scene.facts.lives,
        screen.inspection.grouping.only,
        screen.arrangement.charts,
    )
    start_ns, end_ns = scene.viewport.start_ns, scene.viewport.window.end_ns

    def in_view(owner: Owner) -> bool:
        if life := lives.get(owner):
            return life.start_ns < end_ns and (life.end_ns or NEVER_NS) > start_ns
        return any(metric.id in scene.state_at_edge.values for metric in owners[owner].values())

    def is_picked(owner: Owner) -> bool:
        return any(picks.get(metric.id) for metric in owners[owner].values())

    def need(owner: Owner) -> tuple[bool, int]:
        life = lives.get(owner)
        return owner != only, -((life and life.peak_device_bytes) or 0)

    ranked = sorted((owner for owner in owners if in_view(owner) or is_picked(owner)), key=need)
    most = len(ranked) if screen.arrangement.expanded else _MOST_CHARTED
    shown = [owner for at, owner in enumerate(ranked) if at < most or is_picked(owner)]
    sections = [_section(owner, owners[owner], picks) for owner in shown]
    for section in sections[1:]:
        section.spare = not any(track.rank is Rank.MAIN for track in section.tracks)
    if sections:
        sections[0].among = len(ranked)
    return sections


def _by_owner(catalogue: Mapping[str, Metric]) -> dict[Owner, Figures]:
    owners: dict[Owner, Figures] = {}
    for metric in catalogue.values():
        if (match := PROGRAM_METRIC.match(metric.id)) and (owner := owner_of(metric)):
            owners.setdefault(owner, {})[match[2]] = metric
    return owners


def _section(owner: Owner, figures: Figures, picks: Mapping[str, bool]) -> Section:
    tracks = []
    for figure, rank in _RANKS.items():
        if (metric := figures.get(figure)) and (picks.get(metric.id) or not metric.unavailable):
            rank = {True: Rank.MAIN, False: Rank.MINOR, None: rank}[picks.get(metric.id)]
            tracks.append(Track(metric, rank, label=FIGURES[figure][1]))
    return Section(PROGRAMS, owner.name, f"pid {owner.pid}", tracks)
