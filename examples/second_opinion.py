"""Three made-up sources disagree about a delayed train. Measure the conflict, then resolve it."""

from pdgl import Focus, Table, Var, hard, inconsistency, model, run

Weather = Var("Weather", ["dry", "wet"])
Train = Var("Train", ["on time", "late"])

forecast = Table({"dry": 0.6, "wet": 0.4}, name="forecast")
timetable = Table({"dry": [0.95, 0.05], "wet": [0.80, 0.20]}, name="timetable")
logbook = Table({"on time": 0.7, "late": 0.3}, name="logbook")


@model
def beliefs():
    forecast >> Weather >> timetable.weighted(beta=2) >> Train << hard(logbook)


m = beliefs()
before = inconsistency(m)
print(before)
print("P(Weather | late) =", before.marginal(Weather, given={Train: "late"}).tolist())

run(m, Focus(control=[timetable]))
print("The nearest timetable that agrees with the rest:", timetable.probs.tolist())
print(f"Inconsistency left: {inconsistency(m).value.item():.6f} nats")
