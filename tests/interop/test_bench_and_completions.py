"""The commands that take no input."""

import json
import subprocess

from driver import has_gpu, run


def test_bench_reports_every_kernel_and_stage(tmp_path):
    run("bench", "--rows", 100_000, "--summary", tmp_path / "bench.json")
    summary = json.loads((tmp_path / "bench.json").read_text())
    backends = ["scalar", "simd", *(["gpu", "gpu without copies"] if has_gpu() else [])]
    expected = [(task, backend) for task in ("posterior", "score") for backend in backends]
    assert [(kernel["task"], kernel["backend"]) for kernel in summary["kernels"]] == expected
    for kernel in summary["kernels"]:
        assert kernel["per_second"] > 0
        assert 0 <= kernel["disagreement"] < 1e-12
    assert summary["rows"] == 100_000
    assert summary["seconds"].keys() >= {"read", "prior", "write", "total"}


def test_bash_completes_a_flag():
    ask = "COMP_WORDS=(groupbayes fit --calib); COMP_CWORD=2; _groupbayes groupbayes --calib fit; echo $COMPREPLY"
    script = run("completions", "bash").stdout + ask
    done = subprocess.run(["bash"], input=script, capture_output=True, text=True, check=True)
    assert (done.stdout, done.stderr) == ("--calibrate\n", "")
