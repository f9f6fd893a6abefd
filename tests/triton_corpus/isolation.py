"""Runs a function in a process of its own."""

import multiprocessing

LONGEST_SECONDS = 600


def isolated(function, *arguments):
    """Its result and None, or None and what went wrong. A crash ends only this call."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)

    def run():
        try:
            writer.send((function(*arguments), None))
        except Exception as error:
            while error.__cause__:
                error = error.__cause__
            writer.send((None, f"{type(error).__name__}: {str(error).strip()}"))

    process = context.Process(target=run)
    process.start()
    writer.close()
    try:
        return reader.recv() if reader.poll(LONGEST_SECONDS) else (None, f"it took over {LONGEST_SECONDS} s")
    except EOFError:
        process.join()
        return None, f"it ended with the status {process.exitcode}"
    finally:
        process.kill()
