from opforge_codegen.cli import app

app(prog_name="opforge")
