"""The start of the command. It imports nothing before it can handle Ctrl-C."""


def main() -> None:
    try:
        from progopt.cli import process

        process.run("progopt.cli.start:main")
    except KeyboardInterrupt:
        raise SystemExit(130) from None


if __name__ == "__main__":
    main()
