"""Times the same 10,000 edits on a small graph and on a large one: python benchmarks/edits.py"""

import time

import protosurgeon as ps

EDITED_NODES = 2_000
"""Each of these gets five edits."""


def chain(size):
    """Returns the nodes of a new graph, each of which reads the one before."""
    graph = ps.Graph()
    nodes = [graph.add("Placeholder", dtype="float32")]
    while len(nodes) < size:
        nodes.append(graph.add("Tanh", nodes[-1], name=f"layer_{len(nodes)}"))
    return nodes


def seconds_for_edits(size):
    nodes = chain(size)
    graph = nodes[0].graph
    # The first edit builds the index, once for any number of edits.
    graph.insert_after(nodes[0], "Identity")
    start = time.perf_counter()
    for node in nodes[1 :: size // EDITED_NODES]:
        scaled = graph.insert_after(node, "Mul", 2)
        node.op = "Relu"
        node.name += "/renamed"
        scaled.set_input(1, node)
        graph.bypass(scaled)
    return time.perf_counter() - start


def best_of_three(size):
    return min(seconds_for_edits(size) for _ in range(3))


def main():
    small = best_of_three(10_000)
    large = best_of_three(100_000)
    print(
        f"10,000 edits: {small:.2f} s on 10,000 nodes, "
        f"{large:.2f} s on 100,000 ({large / small:.2f}x)"
    )


if __name__ == "__main__":
    main()
