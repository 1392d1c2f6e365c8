from waypost import agent, wait_for


@agent(name="versioned", version=2)
def versioned():
    return "two", wait_for("go")
