"""Compares the shapes that protosurgeon infers with TensorFlow's, on every model in some folders.

    python benchmarks/shape_inference.py ../shared/{corpus,cases,reports,op-suite,production,brains}

Each model is compared twice: as it is, and with its recorded shapes removed for both sides.
The exit status is 1 if any shape contradicts TensorFlow's.
"""

import argparse
import hashlib
import json
import pickle
import sys
import tempfile
from collections import Counter
from pathlib import Path

import protosurgeon as ps
from protosurgeon.ops import shapes
from protosurgeon.runtime.schemas import GraphDef

RECORDING_ATTRS = ("_output_shapes", "_input_shapes")
FUNCTIONAL_OPS = ("If", "Case", "While")
GOAL = 0.95


class Score:
    """Counts the tensors about which protosurgeon knows at least as much as TensorFlow."""

    def __init__(self):
        self.tensors = Counter()
        self.matched = Counter()
        self.better = 0
        self.causes = Counter()
        self.contradictions = []

    def add(self, other):
        self.tensors += other.tensors
        self.matched += other.matched
        self.better += other.better
        self.causes += other.causes
        self.contradictions += other.contradictions

    def share(self, without=None):
        """Returns the share of tensors that are matched, leaving out those of one op."""
        tensors = self.tensors.total() - self.tensors[without]
        matched = self.matched.total() - self.matched[without]
        return matched / tensors if tensors else 1.0


def model_paths(folder):
    """Returns the models of each case in a folder, and the GraphDefs that lie directly in it."""
    paths = sorted(folder.glob("*.pb"))
    for case in sorted(folder.glob("*/case.json")):
        named = json.loads(case.read_text())["model"]
        names = [named] if isinstance(named, str) else named
        paths += [case.parent / name for name in names]
    return paths


def without_recorded_shapes(graph_def):
    """Returns a copy of a GraphDef that records no shapes, in its functions either."""
    bare = type(graph_def)()
    bare.CopyFrom(graph_def)
    nodes = list(bare.node)
    holders = []
    for function in bare.library.function:
        nodes += function.node_def
        holders += [function, *function.arg_attr.values()]
    for holder in holders + nodes:
        for name in RECORDING_ATTRS:
            holder.attr.pop(name, None)
    for node in nodes:
        if node.op.removeprefix("Stateless") in FUNCTIONAL_OPS:
            node.attr.pop("output_shapes", None)
    return bare


def tensorflows_shapes(graph_def):
    """Returns TensorFlow's shapes for the outputs of each node, or None if it refuses the graph."""
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph:
        try:
            tf.import_graph_def(graph_def, name="")
        except (ValueError, tf.errors.OpError):
            return None
    return {
        op.name: [shapes.from_proto(tensor.shape.as_proto()) for tensor in op.outputs]
        for op in graph.get_operations()
    }


def compare(known, graph, expected):
    """Returns the score of an analysis of a graph against TensorFlow's shapes."""
    score = Score()
    behind = set()
    for node in graph:
        for tensor, theirs in zip(node.outputs, expected[node.name], strict=False):
            ours = known[tensor]
            score.tensors[node.op] += 1
            if not shapes.compatible(ours, theirs):
                claims = f"{shapes.show(ours)}, not {shapes.show(theirs)}"
                score.contradictions.append(f"{tensor} ({node.op}) is {claims}")
            elif not shapes.implies(ours, theirs):
                behind.add(tensor)
            else:
                score.matched[node.op] += 1
                if ours != theirs:
                    score.better += 1
    score.causes.update(
        tensor.node.op for tensor in behind if behind.isdisjoint(tensor.node.inputs)
    )
    return score


def cached(folder, key, compute):
    """Returns what `compute` returns, from a file if that was computed before."""
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    if not path.exists():
        path.write_bytes(pickle.dumps(compute()))
    return pickle.loads(path.read_bytes())


def references(path):
    """Returns a model's GraphDef with TensorFlow's shapes, first as it is and then bare."""
    try:
        graph_def = ps.load(path).graph.to_graph_def()
    except ps.SurgeryError:
        return []
    both = [graph_def, without_recorded_shapes(graph_def)]
    return [(one.SerializeToString(), tensorflows_shapes(one)) for one in both]


def score_model(path, cache):
    """Returns a model's scores with and without recorded shapes, where TensorFlow imports it."""
    scores = {}
    found = cached(cache, str(path.resolve()), lambda: references(path))
    for mode, (serialized, expected) in zip(("recorded", "bare"), found, strict=False):
        if expected is not None:
            graph = ps.load(GraphDef.FromString(serialized)).graph
            known = graph.analyses.shapes if mode == "recorded" else graph.analyses.proven_shapes
            scores[mode] = compare(known, graph, expected)
    return scores


def report(mode, scores):
    """Prints the scores of all models, and returns whether none contradicts TensorFlow."""
    total = Score()
    for score in scores.values():
        total.add(score)
    count = total.tensors.total()
    missed = count - total.matched.total()
    print(f"\n{mode}: {len(scores)} models, {count:,} tensors")
    print(f"  as much as TensorFlow: {total.share():.2%}, all but {missed:,}")
    print(f"  the same, without constants: {total.share(without='Const'):.2%}")
    print(f"  more than TensorFlow: {total.better / count:.2%}")
    print(f"  ops at which it first knows less: {dict(total.causes.most_common())}")
    for path, score in scores.items():
        if score.share(without="Const") < GOAL:
            print(f"  {path}: {score.share(without='Const'):.1%}, at {dict(score.causes)}")
        for contradiction in score.contradictions:
            print(f"  CONTRADICTION in {path}: {contradiction}")
    return not total.contradictions


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--cache", type=Path, help="a folder in which to keep TensorFlow's answers")
    arguments = parser.parse_args()

    scores = {"recorded": {}, "bare": {}}
    with tempfile.TemporaryDirectory() as scratch:
        cache = arguments.cache or Path(scratch)
        cache.mkdir(exist_ok=True)
        for folder in arguments.folders:
            for path in model_paths(folder):
                by_mode = score_model(path, cache)
                if not by_mode:
                    print(f"skipped, since it cannot be loaded or imported: {path}")
                for mode, score in by_mode.items():
                    scores[mode][path] = score
    are_sound = [report(mode, by_path) for mode, by_path in scores.items()]
    return 0 if all(are_sound) else 1


if __name__ == "__main__":
    sys.exit(main())
