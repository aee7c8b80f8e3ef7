"""`python -m rayinfra_local.supervisor FOLDER LOCK`, where LOCK is an inherited, locked file."""

import os
import sys
from pathlib import Path

from rayinfra_local.folder import Folder
from rayinfra_local.supervisor.loop import supervise

if __name__ == "__main__":
    # Leave the command's tree of processes, so that whatever ends the command spares this.
    if os.fork():
        os._exit(0)
    supervise(Folder(Path(sys.argv[1])), int(sys.argv[2]))
