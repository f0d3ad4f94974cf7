import subprocess
from pathlib import Path

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_schemathesis_finds_no_failure(service, command, tmp_path):
    options = f"--checks {CHECKS} --phases coverage,fuzzing --max-examples 30 --seed 1 --suppress-health-check all"
    arguments = [Path(command).with_name("schemathesis"), "run", f"{service.url}/openapi.json", *options.split()]
    outcome = subprocess.run(arguments, capture_output=True, encoding="utf-8", cwd=tmp_path, timeout=600)
    assert outcome.returncode == 0, outcome.stdout + outcome.stderr
    assert "Tested: 5" in outcome.stdout
