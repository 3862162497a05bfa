"""A change to a module that the server has or has not imported yet."""

import importlib
import importlib.util
import sys

import pytest

from dsa_kernels.integrations.on_import import on_import


@pytest.mark.parametrize("is_imported", [False, True])
def test_a_module_is_changed_once_and_never_imported_for_it(is_imported, tmp_path, monkeypatch):
    name = f"a_servers_module_{is_imported}"
    (tmp_path / f"{name}.py").write_text("changes = []")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", [*sys.meta_path])
    if is_imported:
        importlib.import_module(name)
    on_import(name, lambda module: module.changes.append("ours"))
    on_import(name, lambda module: module.changes.append("another's"))
    assert importlib.util.find_spec(name)  # Looking for it does not use up the change.
    assert (name in sys.modules) == is_imported
    assert importlib.import_module(name).changes == ["ours", "another's"]
