from waypost import agent, wait_for


@agent(name="versioned", version=1)
def versioned():
    return "one", wait_for("go")
