def test_data_survives_a_restart_at_the_same_address(own_servers):
    url = own_servers.postgres.url
    with own_servers.postgres.connect() as connection:
        connection.execute("INSERT INTO auth_group (name) VALUES ('kept')")
    own_servers.postgres.restart()
    with own_servers.postgres.connect() as connection:
        assert connection.execute("SELECT FROM auth_group WHERE name = 'kept'").rowcount == 1
    assert own_servers.home.database_url() == url
