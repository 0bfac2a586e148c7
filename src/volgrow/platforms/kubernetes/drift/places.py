"""Where in a checkout a size is declared, and whether that place serves anything else."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from volgrow.kube.resources import Json
from volgrow.platforms.kubernetes.drift.chart_keys import chart_of, choose_keys, could_name, templates_of
from volgrow.platforms.kubernetes.drift.checkout import is_template
from volgrow.platforms.kubernetes.drift.declarations import Declaration, is_volume_size
from volgrow.platforms.kubernetes.drift.kustomize import CHART, Built
from volgrow.platforms.kubernetes.drift.marked_yaml import WILDCARD, KeyPath, Marked, follow, leaves, size_in, spell
from volgrow.platforms.kubernetes.drift.units import Unit, Units, is_deployer
from volgrow.platforms.kubernetes.pvc.gitops import at, text_at

_CHANGES_OFTEN = re.compile("(?i)tag|image|version|digest|sha")


@dataclass(slots=True)
class Search:
    """`values` has all that may be the size. A value that is no `Marked` stands in no file."""

    values: list[Any] = field(default_factory=list)
    key: KeyPath | None = None
    doubt: str | None = None

    def add(self, value: Any, doubt: str | None = None) -> None:
        if value is not None:
            self.doubt = self.doubt or doubt
            if not any(getattr(each, "place", id(each)) == getattr(value, "place", id(value)) for each in self.values):
                self.values.append(value)

    @property
    def scalars(self) -> list[Marked]:
        return [each for each in self.values if isinstance(each, Marked) and each.file.path]

    @property
    def place(self) -> Marked | None:
        return self.scalars[0] if len(self.values) == len(self.scalars) == 1 and not self.doubt else None


def search_record(declaration: Declaration, siblings: Sequence[Declaration]) -> Search:
    """With no checkout, only the key can be known."""
    if chart := chart_of(declaration, None):
        keys, is_sure = choose_keys(declaration, chart, siblings)
        return Search(key=keys[0] if is_sure else None)
    is_chart = declaration.deployer and declaration.deployer.source.is_chart
    return Search(key=None if is_chart else declaration.path)


def _is_object(built: Built, declaration: Declaration) -> bool:
    group, live_group = (text_at(each, "apiVersion").rpartition("/")[0] for each in (built.fields, declaration.fields))
    is_kind = built.kind == declaration.kind and (group == live_group or "apiVersion" not in built.fields)
    return is_kind and built.namespace in ("", declaration.namespace) and could_name(built.name, declaration.name)


def _resembles(built: Built, declaration: Declaration) -> bool:
    """For an object that no deployer ties to this checkout, where a name such as `data` proves little."""
    ours = {path: str(value) for path, value in leaves(declaration.fields)}
    marks = ((path, value) for path, value in leaves(built.fields) if "labels" in path or "storageClassName" in path)
    has_marks = all(ours.get(path) == value for path, value in marks if value)
    return has_marks and (declaration.deployer is not None or built.namespace == declaration.namespace)


def _is_in_range(value: Any, declaration: Declaration) -> bool:
    return (declaration.deployed_bytes or 0) <= (size_in(value) or -1) <= declaration.wanted_bytes


class Places:
    def __init__(self, units: Units) -> None:
        self._units, self._checkout = units, units.checkout

    def search(self, declaration: Declaration, siblings: Sequence[Declaration]) -> Search:
        deployer, found = declaration.deployer, Search()
        if deployer and deployer.source.reference:
            # An Application may draw on several repositories, and its unit has only what is in this one.
            is_here = at(deployer.fields, "kind") == "Application" or self._checkout.is_of(deployer.repository)
            for unit in self._units.of(deployer) if is_here else ():
                self._in_unit(found, unit, declaration, siblings)
        elif declaration.release:
            self._of_plain_helm(found, declaration, siblings)
        else:
            self._anywhere(found, declaration)
        found.key = found.key or search_record(declaration, siblings).key
        if found.place is not None and 0 < (size_in(found.place) or 0) < (declaration.deployed_bytes or 0):
            found.doubt = "a larger size was deployed, so the checkout is old or something else sets it"
        return found

    def _in_unit(self, found: Search, unit: Unit, declaration: Declaration, siblings: Sequence[Declaration]) -> None:
        if self._in_manifests(found, unit.objects, declaration):
            return
        charts = [each for each in unit.objects if each.kind == CHART]
        instance = at(declaration.fields, "metadata", "labels", "app.kubernetes.io/instance")
        named = [each for each in charts if each.name == instance]
        for chart in named or [each for each in charts if each.name in declaration.name] or charts:
            self._in_chart(found, chart, declaration, siblings)

    def _in_manifests(self, found: Search, objects: list[Built], declaration: Declaration) -> bool:
        ours = [each for each in objects if _is_object(each, declaration)]
        paths = (declaration.path, *declaration.other_paths)
        sizes = [(path, follow(each.fields, path, declaration.fields), each.doubt) for each in ours for path in paths]
        for path, size, doubt in sizes:
            found.add(size, doubt)
            found.key = path if size is not None else found.key
        return any(size is not None for _, size, _ in sizes)

    def _in_chart(self, found: Search, built: Built, declaration: Declaration, siblings: Sequence[Declaration]) -> None:
        chart = chart_of(declaration, built.fields)
        assert chart
        for size in templates_of(declaration, built.fields["templates"], chart):
            if WILDCARD not in size and (size_in(size) or 0) >= (declaration.deployed_bytes or 0):
                found.add(size, built.doubt)
                found.key = declaration.path
                if any(at(each, "metadata", "name") == declaration.name for each in built.fields["templates"]):
                    return
        keys, is_sure = choose_keys(declaration, chart, siblings)
        for key in keys:
            value = follow(built.fields["values"], key, chart.values)
            found.add(value, built.doubt if is_sure else "several keys or several volumes fit")
            found.key = key if is_sure else None

    def _of_plain_helm(self, found: Search, declaration: Declaration, siblings: Sequence[Declaration]) -> None:
        """Helm records the values, and not their files."""
        record = declaration.record
        if not (record and declaration.release):
            found.doubt = "Helm's record of the release cannot be read"
            return
        key, name = search_record(declaration, siblings).key, text_at(record.chart, "name")
        if key is None or follow(record.given, key) is None:
            for folder in self._charts[name]:
                for built in self._units.kustomize.chart(declaration.release[1], name, folder, [record.given]):
                    self._in_chart(found, built, declaration, siblings)
        chart = chart_of(declaration, None)
        for each in choose_keys(declaration, chart, siblings)[0] if chart else ():
            if follow(record.given, each) is not None:
                self._in_values_files(found, declaration, record.given, each)
                found.doubt = found.doubt if key else "several keys or several volumes fit"

    def _in_values_files(self, found: Search, declaration: Declaration, given: Json, key: KeyPath) -> None:
        """A file was given to Helm if the release has all its values."""
        recorded = {path: _plain(value) for path, value in leaves(given) if path != key}
        having = [tree for tree in self._values_files if _is_in_range(follow(tree, key), declaration)]
        agreeing = [tree for tree in having if _agrees(tree, recorded, key)]
        # A chart's own values.yaml is seldom given as well, and agrees by chance if the size is all that it holds.
        own = [tree for tree in agreeing if self._is_a_charts_own(follow(tree, key))]
        agreeing = [tree for tree in agreeing if not any(tree is each for each in own)] or (own if recorded else [])
        for tree in agreeing or having:
            found.add(follow(tree, key), None if agreeing else "no values file agrees with the release's other values")
        if len(agreeing) == 1 and len(recorded) > 2 and len(list(leaves(agreeing[0]))) <= 2:
            found.doubt = "the release has many values, and this file too few to tell that it is the release's"

    def _is_a_charts_own(self, value: Marked) -> bool:
        folder, _, name = value.file.path.rpartition("/")
        return name == "values.yaml" and "Chart.yaml" in self._checkout.folders[folder or "."]

    @cached_property
    def _values_files(self) -> list[Json]:
        checkout = self._checkout
        files = {file.path: file for path in checkout.paths() if (file := checkout.file(path))}
        paths = (path for path, file in files.items() if checkout.may_declare(path) and not is_template(file))
        trees = (tree for path in paths for tree in checkout.documents(path))
        return [tree for tree in trees if isinstance(tree, dict) and not (tree.get("kind") and tree.get("apiVersion"))]

    @cached_property
    def _charts(self) -> dict[str, list[str]]:
        folders = defaultdict(list)
        for folder in [folder for folder, names in self._checkout.folders.items() if "Chart.yaml" in names]:
            for definition in self._checkout.documents(self._checkout.resolve(folder, "Chart.yaml")):
                folders[text_at(definition, "name")].append(folder)
        return folders

    def _anywhere(self, found: Search, declaration: Declaration) -> None:
        namesakes = self._by_name.get((declaration.kind, declaration.name), [])
        ours = [each for each in namesakes if _resembles(each, declaration)]
        in_range = [each for each in ours if _is_in_range(follow(each.fields, declaration.path), declaration)]
        self._in_manifests(found, in_range or ours, declaration)

    @cached_property
    def _by_name(self) -> dict[tuple[str, str], list[Built]]:
        index = defaultdict(list)
        for each in (*(each for unit in self._units.all for each in unit.objects), *self._units.loose()):
            index[each.kind, each.name].append(each)
        return index

    def other_uses(self, place: Marked, declaration: Declaration) -> list[str]:
        """What else the checkout builds from that place, whether or not it runs in this cluster."""
        kinds = (declaration.kind, "PersistentVolumeClaim", "StatefulSet", CHART)
        uses = [
            f"{'' if built.kind == CHART else f'{built.name} in '}{' of '.join(each.title for each in unit.lineage())}"
            for unit, built, key in self._uses.get(place.place, ())
            if built.kind in kinds or key in ("size", "storage")
        ]
        return uses if len(uses) > 1 else []

    @cached_property
    def _uses(self) -> dict[tuple[str, int], list[tuple[Unit, Built, str | int]]]:
        uses = defaultdict(list)
        for unit in self._units.distinct():
            for built in unit.objects:
                for path, value in _sizes_in(built):
                    uses[value.place].append((unit, built, path[-1]))
        return uses


def _sizes_in(built: Built) -> Iterator[tuple[KeyPath, Marked]]:
    """A deployer and a ConfigMap only hand a size on."""
    if not (is_deployer(built) or built.kind in ("ConfigMap", "Secret")):
        found = ((path, value) for path, value in leaves(built.fields) if isinstance(value, Marked))
        yield from ((path, value) for path, value in found if value[:1].isdigit())


def _plain(value: Any) -> str:
    """The same for a value in a file, and for what Helm's YAML 1.1 made of it."""
    text = str(value).lower()
    try:
        return str(float(text))
    except ValueError:
        return {"yes": "true", "on": "true", "no": "false", "off": "false"}.get(text, text)


def _agrees(tree: Any, recorded: dict[KeyPath, str], key: KeyPath) -> bool:
    """Sizes may have been raised since, and images change with every release."""
    return all(
        recorded.get(path) == _plain(value)
        or value is None
        or path == key
        or (path in recorded and (_CHANGES_OFTEN.search(spell(path[-1:])) or is_volume_size(path, value)))
        for path, value in leaves(tree)
    )
