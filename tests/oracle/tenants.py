"""Two tenants run one program under one key, and pay the same bills. Each is judged as if it were alone."""

from tests.oracle.life import FATES, Life
from waypost.approvals import tenant_grants
from waypost.runs import tenancy
from waypost.runs.models import Tenant
from waypost.tools.models import Effect, Reuse

# The others lose effects, by which a bill's tenant is known.
OWN_FATES = [fate for fate in FATES if fate not in (("restore",), ("prune",))]


class TenantsLife(Life):
    def __init__(self, seed, receiver, reviewer):
        super().__init__(seed, receiver, reviewer)
        self.names = ["A", "B"]
        if self.fate not in OWN_FATES:
            self.fate, self.calendar = (), {}

    def live(self):
        Tenant.objects.bulk_create([Tenant(name="a", max_running=1), Tenant(name="b")])
        self.reviewer = type(self.reviewer).objects.get(id=self.reviewer.id)
        tenant_grants.store(self.reviewer, ["a", "b"])
        super().live()

    def _submit(self, name):
        return super()._submit(name, key="the same", tenant=name.lower())

    def _resolve(self, effect):
        with tenancy.limited_to([effect.run.tenant]):
            super()._resolve(effect)

    def _bookings(self):
        [tenant], keys = tenancy.visible(), {effect.key for effect in Effect.objects.all()}
        own = [one for one in super()._bookings() if one.removeprefix("undo ").startswith(tenant.upper())]
        return own + [one["what"] for one in self.receiver.bookings if "bill" in one["what"] and one["sent_by"] in keys]

    def _judge(self):
        shared = [one for one in Reuse.objects.values_list("run__tenant", "effect__run__tenant") if len(set(one)) > 1]
        assert not shared, "Two tenants share an effect."
        every = self.runs
        for name, run_id in every.items():
            self.runs = {name: run_id}
            with tenancy.limited_to([name.lower()]):
                super()._judge()
        self.runs = every
