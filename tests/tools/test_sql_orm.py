"""`undo="auto"`, on both databases."""

import uuid
from contextlib import suppress
from datetime import datetime
from functools import partial

import pytest
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column, relationship

from ledger import InvalidTool, PartlyApplied
from ledger.testing import assert_survives_kills, assert_undo_spares
from ledger.tools import Database, Receipts


class Base(DeclarativeBase):
    pass


labels = sa.Table(
    "labels",
    Base.metadata,
    sa.Column("order_id", sa.ForeignKey("orders.id")),
    sa.Column("tag_id", sa.ForeignKey("tags.id")),
)


class Tag(Base):
    __tablename__ = "tags"
    id: Mapped[uuid.UUID] = mapped_column(primary_key=True, default=uuid.uuid4)
    name: Mapped[str] = mapped_column(unique=True)


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    kind: Mapped[str] = mapped_column(server_default="order")
    cents: Mapped[int] = mapped_column("amount", server_default="0")
    made: Mapped[datetime] = mapped_column(server_default=sa.func.now())
    edits: Mapped[int] = mapped_column(default=0, onupdate=sa.text("edits + 1"))
    parent: Mapped[int | None] = mapped_column(sa.ForeignKey("orders.id"))
    lines: Mapped[list["Line"]] = relationship(cascade="all, delete-orphan")
    tags: Mapped[list[Tag]] = relationship(secondary=labels)
    __mapper_args__ = {"polymorphic_on": "kind", "polymorphic_identity": "order"}  # noqa: RUF012


class Gift(Order):
    __tablename__ = "gifts"
    id: Mapped[int] = mapped_column(sa.ForeignKey("orders.id"), primary_key=True)
    card: Mapped[dict] = mapped_column(sa.JSON)
    __mapper_args__ = {"polymorphic_identity": "gift"}  # noqa: RUF012


class Line(Base):
    __tablename__ = "lines"
    order_id: Mapped[int] = mapped_column(sa.ForeignKey("orders.id"), primary_key=True)
    number: Mapped[int] = mapped_column(primary_key=True)


class Note(Base):
    __tablename__ = "notes"
    id: Mapped[int] = mapped_column(primary_key=True)
    tag: Mapped[str | None] = mapped_column(
        sa.ForeignKey("tags.name", ondelete="CASCADE", onupdate="CASCADE")
    )


@pytest.fixture(autouse=True)
def _shop(sql):
    Base.metadata.create_all(sql.engine)
    with Session(sql.engine) as session, session.begin():
        session.add(Order(cents=100, lines=[Line(number=1), Line(number=2)], tags=[Tag(name="a")]))
        session.flush()
        session.add_all([Gift(cents=200, card={"to": "Al"}), Tag(name="b")])
        session.flush()
        session.add(Note(tag="b"))


def dump(sql):
    shown = "*" if sql.engine.name == "sqlite" else "t::text"
    return {e: sorted(map(repr, sql(f"SELECT {shown} FROM {e} t"))) for e in Base.metadata.tables}


def tag(session, name):
    return session.scalars(sa.select(Tag).filter_by(name=name)).one()


@pytest.fixture
def do(where, sql, call):
    """Calls a function of a session as a tool."""
    source = where if where.startswith("sqlite") else sql.engine

    def do(function, **settings):
        name = f"t{uuid.uuid4().hex}"
        return call(
            Receipts(source, **settings).tool(
                lambda session: function(session), name=name, undo="auto"
            )
        )

    return do


def test_a_returned_error_rolls_back_what_came_before_it(where, sql, call):
    @Receipts(where).tool(undo="auto", not_applied_if=lambda result: result.startswith("Error"))
    def spend(session: Session):
        session.get(Order, 1).cents = 0
        session.flush()
        return "Error: not enough credit"

    before, outcome = dump(sql), call(spend)
    assert (outcome.status, outcome.error, dump(sql)) == (
        "failed",
        "Error: not enough credit",
        before,
    )


def order_tool(where):
    @Receipts(where).tool(undo="auto")
    def order(cents: int, session: Session):
        session.get(Order, 1).cents -= cents
        session.delete(session.get(Line, (1, 2)))
        session.add(made := Order(cents=cents, tags=[tag(session, "a")]))
        session.commit()
        return {"id": made.id}

    return order


@pytest.mark.usefixtures("quick_kills")
def test_it_survives_kills(where, sql):
    assert_survives_kills(partial(order_tool, where), {"cents": 5}, observe=partial(dump, sql))


@pytest.mark.parametrize(
    "meddling",
    [
        "UPDATE orders SET amount = 1 WHERE id = 1",
        "INSERT INTO lines VALUES (1, 2)",
        "INSERT INTO lines VALUES (3, 1)",
        "INSERT INTO labels SELECT * FROM labels WHERE order_id = 3",
    ],
)
def test_it_spares_other_peoples_changes(where, sql, meddling):
    meddle, observe = partial(sql, meddling), partial(dump, sql)
    assert_undo_spares(order_tool(where), {"cents": 5}, meddle=meddle, observe=observe)


def test_its_result_targets_and_preview(where, sql, run, call):
    tool = order_tool(where)
    assert list(tool.schema["properties"]) == ["cents"]
    kit = call(
        Database(where, ["orders"])["sql_update"],
        table="orders",
        where={"id": 1},
        values={"amount": 9},
    )
    effect, after = call(tool, cents=5).effect, dump(sql)
    assert (effect.result, len(effect.targets)) == ({"id": 3}, 4)
    assert set(kit.effect.targets) < set(effect.targets)
    foreseen = run.backtrack("start", reason="", dry_run=True)
    assert (foreseen.flagged, foreseen.assumed, dump(sql)) == ([], [], after)
    assert {each[:2] for each in foreseen.changes} > {
        ('orders {"id": 1}', "restored"),
        ('orders {"id": 3}', "removed"),
        ('lines {"order_id": 1, "number": 2}', "restored"),
    }


def inserts(session):
    session.add_all(Gift(card={"n": n}, lines=[Line(number=n)]) for n in range(3))
    session.add(Order(tags=[Tag(name="c"), tag(session, "a")]))


def updates(session):
    for each in session.scalars(sa.select(Order)):
        each.cents = Order.cents + 1
    session.get(Gift, 2).card = {}
    session.get(Order, 1).tags = [tag(session, "b")]
    session.get(Line, (1, 1)).order_id = 2


def deletes(session):
    for each in session.scalars(sa.select(Order)).all():
        session.delete(each)


def commits_and_rollbacks(session):
    with session.begin():
        session.add(order := Order())
    order.cents = 1
    session.commit()
    session.execute(sa.text("DELETE FROM lines"))
    session.rollback()
    with suppress(sa.exc.IntegrityError), session.begin_nested():
        session.add_all([Order(), Tag(name="a")])
    order.cents = 2


def bulk(session):
    session.execute(sa.insert(Order), [{"cents": 1}, {"cents": 2}])
    session.execute(sa.insert(Gift), [{"card": {}}, {"card": {}}])
    session.execute(sa.insert(Note).values([{"tag": "a"}, {"tag": None}]))
    copy = sa.insert(Note).from_select(["tag"], sa.select(Tag.name))
    assert session.execute(copy.execution_options(preserve_rowcount=True)).rowcount == 2
    assert session.execute(sa.insert(Note).values(tag="a")).inserted_primary_key
    session.execute(sa.update(Order).where(Order.cents > 1).values(cents=Order.cents * 2))
    session.execute(sa.update(Gift), [{"id": 2, "cents": 7, "card": {}}])
    assert session.scalars(sa.update(Note).values(tag="a").returning(Note.id)).all()
    session.query(Line).filter(Line.order_id.in_(sa.select(Order.id))).delete()


def returning(session):
    assert session.scalar(sa.insert(Note).returning(Note.id)) == 2
    made = session.scalars(sa.insert(Tag).returning(Tag), [{"name": "c"}, {"name": "d"}])
    assert sorted(each.name for each in made) == ["c", "d"]
    gifts = session.scalars(sa.insert(Gift).returning(Gift), [{"card": {"a": 1}}])
    assert gifts.one().card == {"a": 1}
    assert session.execute(sa.delete(Line).returning(Line.number)).all() == [(1,), (2,)]


def renumbers(session):
    for each in session.get(Order, 1).lines:
        each.number -= 1
    session.flush()
    session.execute(sa.update(labels).values(order_id=2))


def rows_that_refer_to_each_other(session):
    session.execute(sa.delete(labels))
    session.execute(sa.delete(Line))
    session.execute(sa.delete(Gift.__table__))
    session.execute(sa.update(Order).where(Order.id == 2).values(parent=1))
    session.execute(sa.delete(Order))


def raw_sql_that_writes_nothing(session):
    session.execute(sa.text("/* DELETE */ WITH t AS (SELECT '; DROP' AS x) SELECT x FROM t;"))
    session.connection().exec_driver_sql("select count(*) from orders")
    session.execute(sa.text("DELETE FROM lines WHERE number = 99"))
    session.execute(insert(session, Tag).values(name="a").on_conflict_do_nothing())
    session.add(Order())


def skips_one(session):
    session.execute(
        insert(session, Note.__table__).on_conflict_do_nothing(), [{"id": 1}, {"id": 2}]
    )


def insert(session, model):
    return (sqlite if session.bind.dialect.name == "sqlite" else postgresql).insert(model)


def fails_half_way(session):
    session.add(Order())
    raise PartlyApplied("half", "It ran out.")


@pytest.mark.parametrize(
    "function",
    [
        inserts,
        updates,
        deletes,
        commits_and_rollbacks,
        bulk,
        returning,
        renumbers,
        skips_one,
        rows_that_refer_to_each_other,
        raw_sql_that_writes_nothing,
        fails_half_way,
    ],
)
def test_it_is_undone_exactly(do, sql, back, function):
    before, outcome = dump(sql), do(function)
    assert dump(sql) != before, outcome
    assert ([each.error for each in back().flagged], dump(sql)) == ([], before)


def upsert(session):
    statement = insert(session, Note).values(id=1, tag="a")
    session.execute(statement.on_conflict_do_update(index_elements=["id"], set_={"tag": "a"}))


def hidden_write(session):
    sqlite = "WITH t AS (SELECT 1) DELETE FROM lines"
    postgres = "WITH t AS (DELETE FROM lines RETURNING 1) SELECT * FROM t"
    session.execute(sa.text(sqlite if session.bind.dialect.name == "sqlite" else postgres))


@pytest.mark.parametrize(
    ("function", "named", "notes"),
    [
        (lambda it: it.execute(sa.text("UPDATE orders SET kind = 'secret'")), "UPDATE orders.", 1),
        (lambda it: it.execute(sa.text("CREATE TABLE t (a int)")), "CREATE TABLE t.", 1),
        (lambda it: it.delete(tag(it, "b")), "the cascade to notes.", 0),
        (lambda it: it.scalar(sa.insert(Note).returning(Note.tag)), "INSERT INTO notes.", 2),
        (
            lambda it: it.execute(labels.insert().values(order_id=1, tag_id=tag(it, "a").id)),
            "labels.",
            1,
        ),
        (upsert, "INSERT INTO notes.", 1),
        (hidden_write, "", 1),
    ],
)
def test_what_cannot_be_known_is_flagged(do, sql, back, function, named, notes):
    def work(session):
        session.get(Order, 1).cents = 1
        session.flush()
        function(session)

    do(work).unwrap()
    (effect,) = back().flagged
    assert (effect.status, effect.error.endswith(named)) == ("partly_undone", True), effect.error
    assert sql("SELECT amount FROM orders WHERE id = 1") == [(100,)]
    assert len(sql("SELECT * FROM notes")) == notes


@pytest.mark.parametrize("where", ["sqlite"], indirect=True)
def test_a_row_that_a_constraint_replaces_is_flagged(do, sql, back):
    sql("CREATE TABLE t (id INTEGER PRIMARY KEY, code UNIQUE ON CONFLICT REPLACE)")
    sql("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    table = sa.Table("t", sa.MetaData(), autoload_with=sql.engine)
    do(lambda session: session.execute(table.insert().values(code="a")).rowcount).unwrap()
    assert [each.status for each in back().flagged] == ["partly_undone"]


@pytest.mark.parametrize(
    ("vouched", "status"), [({}, "partly_undone"), ({"bump": ["edits"]}, "undone")]
)
def test_a_trigger_is_flagged_unless_it_is_vouched_for(do, sql, run, back, vouched, status):
    if sql.engine.name == "sqlite":
        action = "UPDATE orders SET edits = random() % 9999 WHERE id = NEW.id"
        sql(f"CREATE TRIGGER bump AFTER UPDATE OF amount ON orders BEGIN {action}; END")
    else:
        action = "BEGIN NEW.edits = random() * 9999; RETURN NEW; END"
        sql(f"CREATE FUNCTION bump() RETURNS trigger LANGUAGE plpgsql AS '{action}'")
        sql("CREATE TRIGGER bump BEFORE UPDATE ON orders FOR EACH ROW EXECUTE FUNCTION bump()")
    do(commits_and_rollbacks, triggers=vouched).unwrap()
    back()
    assert (run.effects[0].status, len(sql("SELECT * FROM orders"))) == (status, 2)


def commits_behind_the_session(session):
    with suppress(Exception):
        session.connection().commit()


@pytest.mark.parametrize(
    ("function", "error"),
    [
        (lambda it: 1 / 0, "ZeroDivisionError"),
        (lambda it: [it.get(Order, 1)], "ORM object (Order)"),
        (lambda it: it.add(Tag(name="a")), "name"),
        (lambda it: it.execute(sa.text("COMMIT")), "leave the transaction"),
        (lambda it: it.connection().rollback(), "leave the transaction"),
        (commits_behind_the_session, "leave the transaction"),
        (lambda it: setattr(tag(it, "b"), "name", "c"), "cascade could not be undone"),
        (lambda it: it.execute(sa.update(Note).values(id=Note.id + 9)), "computes a new key"),
    ],
)
def test_a_failure_says_why_and_changes_nothing(do, sql, function, error):
    def work(session):
        session.add(Order())
        session.commit()
        return function(session)

    before, outcome = dump(sql), do(work)
    assert (outcome.status, dump(sql)) == ("failed", before)
    assert error in outcome.error


def test_a_cycle_of_rows_with_versions_is_undone_call_by_call(do, sql, back):
    class Other(DeclarativeBase):
        pass

    class Person(Other):
        __tablename__ = "people"
        id: Mapped[int] = mapped_column(primary_key=True)
        version: Mapped[int] = mapped_column()
        friend_id: Mapped[int | None] = mapped_column(sa.ForeignKey("people.id"))
        friend: Mapped["Person"] = relationship(remote_side=id, post_update=True)
        __mapper_args__ = {"version_id_col": version}  # noqa: RUF012

    def meet(session):
        one, other = Person(), Person()
        one.friend, other.friend = other, one
        session.add(one)

    Other.metadata.create_all(sql.engine)
    do(meet).unwrap()
    do(lambda session: setattr(session.get(Person, 1), "friend_id", 1)).unwrap()
    assert (back().flagged, sql("SELECT * FROM people")) == ([], [])


def test_a_write_through_the_drivers_own_cursor_is_flagged(do, back):
    def work(session):
        session.connection().connection.cursor().execute("DELETE FROM lines")

    do(work).unwrap()
    assert "a cursor that wrote rows" in back().flagged[0].error


def test_rows_of_a_query_can_be_returned(do):
    found = do(lambda session: session.execute(sa.select(Order.cents).filter_by(id=1)).all())
    assert found.unwrap() == [{"cents": 100}]


def test_an_undo_without_its_receipt_is_flagged(do, sql, back):
    do(inserts).unwrap()
    sql("DELETE FROM ledger_receipts WHERE at IS NOT NULL")
    assert "Reverse it by hand" in back().flagged[0].error


def test_bad_declarations_are_refused(where):
    with pytest.raises(InvalidTool, match="parameter named `session`"):
        Receipts(where).tool(lambda connection: None, undo="auto")
    with pytest.raises(InvalidTool, match='takes "auto"'):
        Receipts(where).tool(undo=True)


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_it_does_not_wait_for_someone_who_only_adds_a_child_row(do, sql):
    with sql.engine.begin() as other:
        other.execute(sa.insert(Line).values(order_id=1, number=9))
        assert do(lambda it: setattr(it.get(Order, 1), "cents", 1)).status == "applied"


@pytest.mark.parametrize("where", ["postgres"], indirect=True)
def test_schemas_are_followed_and_a_search_path_is_refused(where, sql, call, back, do):
    schema = f"tenant_{uuid.uuid4().hex}"
    sql(f"CREATE SCHEMA {schema}")
    engine = sql.engine.execution_options(schema_translate_map={"tenant": schema})
    table = sa.Table("t", sa.MetaData(), sa.Column("a", sa.ARRAY(sa.Text)), schema="tenant")
    table.create(engine)

    @Receipts(engine).tool(undo="auto")
    def add(session):
        session.execute(table.insert().values(a=["x", None]))

    assert call(add).effect.targets
    assert (back().flagged, sql(f"SELECT * FROM {schema}.t")) == ([], [])
    assert "search_path" in do(lambda it: it.execute(sa.text("SET LOCAL search_path = x"))).error
    sql(f"DROP SCHEMA {schema} CASCADE")
