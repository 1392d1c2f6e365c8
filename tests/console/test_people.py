"""What an admin may do to other people's accounts."""

import pytest
from django.contrib.auth.models import Group, User

from tests.console.test_ops_admin import save
from tests.support.troubles import signed_in, text
from waypost import agent, ask
from waypost.approvals import decisions, roles
from waypost.approvals.models import Request, Rule

pytestmark = pytest.mark.django_db


def test_an_admin_cannot_take_over_a_superuser():
    admin = signed_in("admin")
    root = User.objects.create_superuser("root", "root@example.com", "its own password")
    save(admin, root, new_password="one that I know", email="me@example.com", is_active="")
    root.refresh_from_db()
    assert (root.check_password("its own password"), root.email, root.is_active) == (True, "root@example.com", True)


def test_a_group_with_the_bare_name_of_a_role_can_be_neither_made_nor_chosen():
    admin = signed_in("admin")
    assert "whose group is waypost:operator" in text(save(admin, Group, name="operator"))
    bare = Group.objects.create(name="admin")
    assert "Select a valid choice" in text(save(admin, Rule, name="big", tool="pay", group=bare.pk))


def test_a_question_for_a_role_by_its_bare_name_goes_to_that_role(sandbox):
    @agent
    def asking_an_admin():
        return ask("Which one?", group="admin")

    sandbox.run(asking_an_admin)
    holder, namesake = (User.objects.create(username=name) for name in ("holder", "namesake"))
    holder.groups.add(roles.group_named("admin"))
    namesake.groups.add(roles.group_named("reviewer"), Group.objects.create(name="admin"))
    assert [bool(decisions.obstacle(Request.objects.get(), one)) for one in (holder, namesake)] == [False, True]
