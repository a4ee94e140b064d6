"""Tunes the learning rate with Optuna, which prunes bad trials through the callback. It needs `pip install optuna`.

python tune.py
"""

import optuna

import her


def tune(out, trials, **settings):
    def objective(trial):
        def report(progress):
            trial.report(progress.metrics["mean_return"], int(progress.metrics["steps"]))
            if trial.should_prune():
                trial.set_user_attr("pruned", True)
                progress.stop()

        rate = trial.suggest_float("learning_rate", 1e-6, 1e-2, log=True)
        run = her.train(her.Config(out=f"{out}/{trial.number}", **settings | {"learning_rate": rate}), callback=report)
        if trial.user_attrs.get("pruned"):
            raise optuna.TrialPruned
        return run.metrics[-1]["mean_return"]

    sampler, pruner = optuna.samplers.TPESampler(seed=0), optuna.pruners.MedianPruner(n_startup_trials=2)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    study.optimize(objective, trials)
    return study


if __name__ == "__main__":
    # Tune on seeds that your final runs will not use.
    print(tune("runs/tune", 10, env="puck:Puck-v0", steps=3000, eval_every=1000, seed=100).best_params)
