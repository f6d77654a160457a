"""Times the same 10,000 edits on a small graph and on a large one: python benchmarks/edits.py"""

import time

import protosurgeon as ps


def seconds_for_edits(size):
    graph = ps.Graph()
    nodes = [graph.add("Placeholder", dtype="float32")]
    while len(nodes) < size:
        nodes.append(graph.add("Tanh", nodes[-1], name=f"layer_{len(nodes)}"))
    graph.insert_after(
        nodes[0], "Identity"
    )  # the first edit builds the index, once for any number of them
    start = time.perf_counter()
    for node in nodes[1 :: size // 2000]:
        scaled = graph.insert_after(node, "Mul", 2)
        node.op = "Relu"
        node.name += "/renamed"
        scaled.set_input(1, node)
        graph.bypass(scaled)
    return time.perf_counter() - start


if __name__ == "__main__":
    small, large = (min(seconds_for_edits(size) for _ in range(3)) for size in (10_000, 100_000))
    print(
        f"10,000 edits: {small:.2f} s on 10,000 nodes, {large:.2f} s on 100,000 ({large / small:.2f}x)"
    )
