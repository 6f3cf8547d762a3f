from callsheet.cli.main import app

app(prog_name="callsheet")
