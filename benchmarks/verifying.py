"""Measures what verifying adds to two exports, or checks that it passes right results.

    python benchmarks/verifying.py
    python benchmarks/verifying.py --right [GLOB...]

The second form optimizes, freezes and exports the shared models with generated inputs, and lists
each result that was not "Verified". A glob picks folders under ../shared.
"""

import json
import sys
from collections import Counter

from measuring import HERE, command_line, measure, print_header, print_row, workload

SHARED = HERE.parent.parent / "shared"
VERBS = ("optimize", "freeze", "onnx", "litert")


def resnet_with_a_softmax():
    code = (
        "import protosurgeon as ps; model = ps.load('resnet.pb'); "
        "model.graph.add('Softmax', 'y', name='probs'); ps.save(model, 'resnet_softmax.pb')"
    )
    workload("resnet.pb")
    measure([sys.executable, "-c", code])
    return "resnet_softmax.pb"


def print_costs():
    deeplab = {"input-shape": "ImageTensor=1,513,513,3", "target": "litert", "output": "out.tflite"}
    exports = {
        "DeepLab to LiteRT": (SHARED / "production/deeplab/model.pb", deeplab),
        "ResNet-50 to ONNX": (resnet_with_a_softmax(), {"target": "onnx", "output": "out.onnx"}),
    }
    print_header(["Export", "`--no-verify`", "Verified", "Added"])
    for title, (model, options) in exports.items():
        bare = measure(command_line("export", [model], {**options, "verify": False}))
        verified = measure(command_line("export", [model], options))
        figures = [(run.cpu_seconds, run.megabytes) for run in (bare, verified)]
        added_seconds = verified.cpu_seconds - bare.cpu_seconds
        figures.append((added_seconds, verified.megabytes - bare.megabytes))
        print_row([title, *(f"{seconds:.1f} s, {memory:,.0f} MB" for seconds, memory in figures)])


def options_for(folder, facts, verb):
    if "input" in facts:
        shape = {facts["input"]: [1, facts["size"], facts["size"], 3]}
        is_export = verb not in ("optimize", "freeze")
        return {"outputs": facts["outputs"], "input_shape": shape if is_export else None}
    options = {"signature": facts.get("signature")}
    if facts.get("checkpoint") and not facts["model"].endswith(".meta"):
        options["checkpoint"] = folder / facts["checkpoint"]
    if facts["kind"] == "graph" or ":" in facts["outputs"][0]:
        options |= {"inputs": facts["inputs"], "outputs": facts["outputs"]}
    return options


def outcome_of(folder, facts, verb):
    """Returns a word for what became of a model, and the reason unless it was verified."""
    import protosurgeon as ps

    model = folder / facts["model"]
    options = options_for(folder, facts, verb)
    try:
        if verb in ("optimize", "freeze"):
            verification = getattr(ps, verb)(model, verify=True, **options).verification
        else:
            verification = ps.export(model, target=verb, **options).verification
    except ps.VerificationError as error:
        return "refused", str(error.verification)
    except ps.SurgeryError as error:
        is_of_a_trial = isinstance(error, ps.RunError) and "fed generated" in str(error)
        return ("no inputs found", str(error)) if is_of_a_trial else ("no result", "")
    return ("verified", "") if verification else ("written, not verified", str(verification))


def print_right_results(globs):
    outcomes = {verb: Counter() for verb in VERBS}
    for case in (case for glob in globs for case in sorted(SHARED.glob(f"{glob}/case.json"))):
        facts = json.loads(case.read_text())
        for verb in VERBS:
            is_frozen = facts.get("kind", "graph") == "graph"
            if not facts.get("runs", True) or (verb == "freeze" and is_frozen):
                continue
            outcome, reason = outcome_of(case.parent, facts, verb)
            outcomes[verb][outcome] += 1
            if reason:
                print(f"{case.parent.name} {verb}: {outcome}. {' '.join(reason.split())}")
    for verb, counts in outcomes.items():
        print(f"{verb}: {dict(counts)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--right"]:
        print_right_results(sys.argv[2:] or ["corpus/*", "production/*"])
    else:
        print_costs()
