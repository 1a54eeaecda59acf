"""Includes point one way, as docs/architecture.md says."""

import re
import unittest
from pathlib import Path, PurePosixPath

SOURCE = Path(__file__).resolve().parents[2]


def stack(base, *folders):
    """Each folder may include `base` and the folders before it."""
    return {folder: [*base, *folders[:index]] for index, folder in enumerate(folders)}


def library(name, *others):
    """Its public headers see only the SDK's. Its code also sees the wire, and nothing else of the SDK or a library."""
    folder = f"client/libraries/{name}/"
    return {folder + "include/": PUBLIC, folder: [*PUBLIC, "proto/", folder + "include/", *others]}


PUBLIC = ["proto/multiplexer/", "client/include/"]
LIBRARIES = [f"client/libraries/{name}/include/" for name in ("cluster", "device", "http", "stream")]
DATAPLANE = ["dataplane/*"] + [f"dataplane/{name}/" for name in "memory routing queue tcp transport shard".split()]
FLOW = "client/libraries/flow/"

# For each layer, the others that it may include. A file is in the deepest layer that holds it; * takes no subfolder.
LAYERS = {
    **stack([], "proto/multiplexer/", "proto/"),
    **stack(["proto/multiplexer/", "proto/"], *DATAPLANE),
    "client/include/": ["proto/multiplexer/"],
    **stack([*PUBLIC, "proto/"], "client/core/", "client/links/", "client/api/"),
    FLOW: [*PUBLIC, "proto/"],
    **library("cluster"),
    **library("device", FLOW),
    **library("http"),
    **library("stream", FLOW),
    "client/testing/include/": PUBLIC,
    "client/testing/": [*PUBLIC, "proto/", "client/testing/include/"],
    "client/dpdk/include/": PUBLIC,
    "client/dpdk/": [*PUBLIC, "proto/", "client/core/", "client/links/", "client/api/", "client/dpdk/include/",
                     *DATAPLANE[:-1]],
    "client/python/": [*PUBLIC, "proto/", "client/core/", "client/links/", "client/api/"],
    "client/examples/": [*PUBLIC, *LIBRARIES, "client/dpdk/include/"],
    "control/": [*PUBLIC, *LIBRARIES, "proto/", *DATAPLANE],
}
LAYERS["bench/"] = [layer for layer in LAYERS if layer != "control/"]
LAYERS["test/"] = list(LAYERS)

# Where the build looks for "a header", after the folder of the file itself.
SEARCHED = ["", "proto/", *(layer for layer in LAYERS if layer.endswith("/include/"))]


def layer_of(path):
    folder = f"{PurePosixPath(path).parent}/"
    holders = [layer for layer in LAYERS if folder.startswith(layer) or layer == folder + "*"]
    return max(holders, key=len, default=None)


def violations(files):
    """What is wrong with a tree, given as the text of each file by its path."""
    found = []
    for path, text in sorted(files.items()):
        layer = layer_of(path)
        if layer is None:
            found.append(f"{path} is in no layer: add its folder to LAYERS")
            continue
        for opening, name in re.findall(r'^\s*#\s*include\s*(["<])([^">]+)', text, re.M):
            source = re.sub(r"\.pb\.h$", ".proto", name)
            folders = ([f"{PurePosixPath(path).parent}/"] if opening == '"' else []) + SEARCHED
            target = next((folder + source for folder in folders if folder + source in files), None)
            if ".." in name.split("/"):
                found.append(f"{path} includes {name}: name it from the top of the project")
            elif target is not None and layer_of(target) not in [layer, *LAYERS[layer]]:
                found.append(f"{path} includes {name}, but {layer} may not include {layer_of(target)}")
    return found


class Includes(unittest.TestCase):
    maxDiff = None

    def test_the_project_obeys_its_layers(self):
        tops = {layer.partition("/")[0] for layer in LAYERS}
        paths = [path for top in tops for path in (SOURCE / top).rglob("*") if path.suffix in (".h", ".cc", ".proto")]
        files = {str(path.relative_to(SOURCE)): path.read_text(encoding="utf-8") for path in paths}
        self.assertEqual(tops, {path.partition("/")[0] for path in files})
        self.assertEqual([], violations(files))

    def test_each_step_the_wrong_way_is_found(self):
        for lower, higher, name in [
            ("proto/a.h", "dataplane/b.h", None),
            ("proto/a.h", "client/include/multiplexer/b.h", "multiplexer/b.h"),
            ("dataplane/a.h", "dataplane/memory/b.h", None),
            ("dataplane/routing/a.h", "dataplane/queue/b.h", None),
            ("dataplane/transport/uring/a.h", "dataplane/shard/b.h", None),
            ("dataplane/shard/a.h", "control/core/b.h", None),
            ("client/core/a.h", "client/links/b.h", None),
            ("client/links/a.h", "client/api/b.h", None),
            ("client/include/multiplexer/a.h", "client/core/b.h", None),
            ("client/api/a.h", "client/libraries/http/include/lib/b.h", "lib/b.h"),
            ("client/libraries/stream/a.h", "client/api/b.h", None),
            ("client/libraries/device/a.h", "client/libraries/stream/B.proto", "client/libraries/stream/B.pb.h"),
            ("client/api/a.h", "dataplane/b.h", None),
            ("control/a.h", "client/core/b.h", None),
            ("control/a.h", "test/b.h", None),
            ("proto/a.h", "control/b.h", "../control/b.h"),
        ]:
            for include in f'#include "{name or higher}"', f"#include <{name or higher}>":
                with self.subTest(file=lower, include=include):
                    self.assertEqual(1, len(violations({lower: include, higher: ""})))

    def test_a_new_folder_needs_a_layer(self):
        self.assertEqual(2, len(violations({"dataplane/new/a.h": "", "client/new/a.h": ""})))


if __name__ == "__main__":
    unittest.main()
