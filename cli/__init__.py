"""The `tenantry` command: options, output and wiring. What a command does lives in admin/, reconciler/ or watcher/.

A command is a function in commands/. Its parameters are its options, and a dataclass from options.py stands for a whole
group of them. It checks their values (values.py), opens connections (connect/), calls the code that does the work, and
prints the result (output.py). main.py registers each command through declare.py, and turns a TenantryError into one
line and an exit code. services.py starts the commands that keep running.

Start with commands/listing.py, which has the shortest examples.
"""
